"""Running many versions of a script, each in a new process that has Overhand imported already."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path


class Rerunner:
    def __init__(self, cluster=None, **variables):
        """The scripts share `cluster`, a LocalCluster, and each uses it as if it were its own."""
        arguments = []
        if cluster:
            variables["OVERHAND_CLUSTER"] = str(cluster.connection_file)
            arguments.append(str(cluster.workers[0].pid))
        self._server = subprocess.Popen(
            [sys.executable, "-B", __file__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            text=True,
        )

    def run(self, folder, files, *arguments):
        """Write the files, run job.py among them, and return the JSON on its last line."""
        for name, text in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        print(json.dumps([str(folder), *arguments]), file=self._server.stdin, flush=True)
        status, printed = json.loads(self._server.stdout.readline())
        assert status == 0, printed
        return json.loads(printed.splitlines()[-1])

    def close(self):
        self._server.communicate()


def _run(folder, *arguments):
    os.chdir(folder)
    sys.path[0], sys.argv = folder, ["job.py", *arguments]
    runpy.run_path(f"{folder}/job.py", run_name="__main__")


def _treat_the_cluster_as_local(worker_pid):
    """Tasks then have the script's folder and environment, with no new cluster for each script."""
    import psutil

    import overhand._cluster.client  # noqa: F401
    from overhand._cluster.locators import FileLocator
    from overhand_core.code.process_settings import ProcessSettings

    variables = psutil.Process(worker_pid).environ()
    at_start = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    FileLocator.process_settings = lambda _: ProcessSettings.since([at_start])


def _serve():
    import random

    import overhand._run
    import overhand._runners.inline  # noqa: F401

    state = random.getstate()
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as printed:
            if not (child := os.fork()):
                try:
                    sys.stdout = sys.stderr = printed
                    random.setstate(state)  # A fork has seeded it anew.
                    _run(*json.loads(line))
                    printed.flush()
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                    printed.flush()
                    os._exit(1)
            status = os.waitpid(child, 0)[1]
            printed.seek(0)
            print(json.dumps([status, printed.read()]), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _treat_the_cluster_as_local(int(sys.argv[1]))
    _serve()
