"""Meters for `many_cores.py`. Every Python of its cluster imports this file as it starts.

The engine keeps no processor time for a task: its profile counts waiting for a core as work. So
the meters are put into its modules as those are imported, and fail loudly if a name has changed.
"""

import fcntl
import json
import os
import sys
import time
from importlib.machinery import PathFinder

FOLDER = os.environ["METERS"]


def note(kind, *fields):
    with open(f"{FOLDER}/{kind}", "a") as file:
        file.write(json.dumps(fields) + "\n")


def meter_tasks(child):
    """A task also pays for what its process did since the last one, such as starting."""
    run, counted = child._AttemptServer._run, 0

    def metered(self, bundle_path, assignment):
        nonlocal counted
        attempt, before = assignment.task.attempt, time.process_time() - counted
        # One task to a core, or they would spoil each other's caches and all need memory at once.
        with open(f"{FOLDER}/core-{attempt.index % os.cpu_count()}", "w") as core:
            fcntl.flock(core, fcntl.LOCK_EX)
            started = time.process_time()
            ending = run(self, bundle_path, assignment)
        counted = time.process_time()
        note("tasks", attempt.job, attempt.stage, attempt.index, before + counted - started)
        return ending

    child._AttemptServer._run = metered


def note_stages(progress):
    finish = progress.Progress.finish

    def noted(self, number, *arguments):
        note("stages", self.spec.id, number, sorted(self.links.parents[number]))
        return finish(self, number, *arguments)

    progress.Progress.finish = noted


def turn_off(owner, name):
    """For what goes by the clock, which means nothing while tasks wait for a core."""
    assert hasattr(owner, name), name
    setattr(owner, name, lambda *_: None)


CHANGES = {
    "overhand_worker.sandbox.child": meter_tasks,
    "overhand_core.plan.progress": note_stages,
    "overhand_core.task.shedding": lambda module: turn_off(module.Shedder, "_backlog"),
    "overhand_master.scheduler.backups": lambda module: turn_off(module, "_straggles"),
}


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in CHANGES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            CHANGES[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, Finder)
