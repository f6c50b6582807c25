"""What a task's entries are filed under, and compared by.

slot         which task it is. Entries of the slot that do not fit tell why the task ran again
shape        its input, and how its output is divided. Any use of an entry needs the same shape
version      the fingerprint of its code. Only reuse needs the same version
conditions   what else it turned out to depend on, apart from files. Only reuse needs these
"""

import os
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from overhand_core import VERSION
from overhand_core.code import entropy
from overhand_core.code.random_streams import NUMPYS, OWN, PYTHONS
from overhand_core.digests import digest_of
from overhand_core.files.descriptions import FileRange
from overhand_core.plan.graph import Digests, ProcessStamps
from overhand_core.plan.tasks import PartsConfig, Split, StageConfig, Task

from .dependencies import COUNTERS, EVERY_VARIABLE, INDEX, Dependencies, current_folder
from .entries import FORMAT_VERSION

_UNSET = digest_of(None)


def slot_of(config: StageConfig, task: Task) -> str:
    """The same for a task in every run, whatever has changed in its code or in the user's files."""
    work: object
    if isinstance(task.work, Split):
        # An earlier stage's files are numbered anew in each run.
        work = [
            (part.file.identity if part.file.format is None else part.file.name, part.start)
            for part in task.work.ranges
        ]
    else:
        work = replace(task.work, load=0)
    sources = [replace(source, positions=()) for source in config.bucket_inputs]
    steps = [step.step for step in config.steps]
    stage = config.outline, task.attempt.stage, config.phase
    return digest_of(FORMAT_VERSION, stage, steps, work, sources)


def shape_of(config: StageConfig, task: Task) -> Digests:
    """All else that decides how the task's output fits with that of other tasks."""
    outputs = [out.is_output if isinstance(out, PartsConfig) else out for out in config.outputs]
    steps = [(step.uses_combiner, step.checkpoint) for step in config.steps]
    shape = config.layout | {"the division of its output": digest_of(outputs, steps)}
    shape["the columns and keys that earlier steps saw"] = digest_of(config.observed)
    for part in _ranges_of(task):
        file = part.file
        name = "its input" if file.format is None else file.name
        facts = file.identity, file.size, file.format, file.compression, file.splittable, part.end
        shape[name] = digest_of(shape.get(name), facts)
    return shape


def version_of(fingerprint: Digests) -> str:
    return digest_of(fingerprint) if fingerprint else ""


def conditions_of(
    config: StageConfig, task: Task, dependencies: Dependencies, process: ProcessStamps
) -> Digests:
    """A digest of each dependency that needs no disk, as it would be for this task now.

    The worker's agent calls this, both to write an entry and to check one. So a variable counts as
    a task's process has it at its start. Whatever sets it later is part of the program.
    """
    seeds = config.seeds
    facts: dict[str, object] = {
        PYTHONS: (seeds.get(PYTHONS), config.stream),
        NUMPYS: (seeds.get(NUMPYS) or seeds.get(PYTHONS), config.stream),
        OWN: (seeds.get(OWN), config.stream),
        entropy.NAME: os.urandom(16),  # It is never the same.
        INDEX: (task.attempt.index, [part.file.name for part in _ranges_of(task)]),
        COUNTERS: [step.earlier_counters for step in config.steps],
    }
    facts = {name: facts[name] for name in dependencies.task_facts}
    facts["check_combiner"] = [step.settings.check_combiner for step in config.steps]
    facts["the Python"] = ascii((VERSION, sys.version, sys.prefix, sys.flags.optimize))
    if dependencies.files:  # Their paths may have been relative.
        facts["the current folder"] = process.folder or current_folder()
    for name in dependencies.variables:
        if name == EVERY_VARIABLE:
            stamps = {ascii(key): _stamp(key, process) for key in {*os.environ, *process.variables}}
            facts["the environment"] = sorted(pair for pair in stamps.items() if _UNSET not in pair)
        else:
            facts[f"the variable {name}"] = _stamp(name, process)
    return {name: digest_of(fact) for name, fact in facts.items()}


def unknown_input(task: Task) -> str:
    """The name of any file of the task's that could change with no sign."""
    return next((part.file.name for part in _ranges_of(task) if not part.file.identity), "")


def _ranges_of(task: Task) -> Sequence[FileRange]:
    return task.work.ranges if isinstance(task.work, Split) else ()


def _stamp(variable: str, process: ProcessStamps) -> str:
    return process.variables.get(variable) or digest_of(os.environb.get(os.fsencode(variable)))
