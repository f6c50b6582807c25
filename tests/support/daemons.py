import signal
import subprocess
import sys

import overhand

from .tools import wait_until


class Daemons:
    """A master and workers started as a user would, to be stopped and restarted one by one."""

    def __init__(self, folder):
        self.folder = folder
        self.connection_file = folder / "cluster.json"
        self.scratch = folder / "scratch"
        self.processes = []
        self._clients = []
        folder.mkdir(parents=True)

    def start(self, package, *options, program=None, **popen):
        with (self.folder / "log").open("ab") as log:
            arguments = [*(program or [sys.executable, "-P", "-m", package]), *map(str, options)]
            self.processes.append(subprocess.Popen(arguments, stdout=log, stderr=log, **popen))
        return self.processes[-1]

    def master(self, *options, **popen):
        listening = self.log.count("listening at")
        process = self.start("overhand_master", "--state", self.folder, *options, **popen)
        wait_until(lambda: self.log.count("listening at") > listening or process.poll() is not None)
        assert process.poll() is None, self.log
        return process

    def worker(self, *options, wait=True, apart=False, **popen):
        """The process that is returned has the worker's `id`.

        Others cannot find the scratch folder of one that is `apart`, and have to fetch its buckets.
        """
        scratch = self.folder / f"scratch-{len(self.processes)}" if apart else self.scratch
        before = {worker.id for worker in self.client.workers()} if wait else None
        defaults = "--cluster", self.connection_file, "--scratch", scratch, "--slots", 1
        process = self.start("overhand_worker", *defaults, *options, **popen)
        if wait:
            (process.id,) = wait_until(lambda: {w.id for w in self.client.workers()} - before)
        return process

    @property
    def client(self):
        if not self._clients:
            self._clients.append(overhand.Client(self.connection_file))
        return self._clients[0]

    @property
    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        for client in self._clients:
            client.close()
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
            process.wait()
        if error_type or "pytest" in sys.modules:  # pytest shows it if the test failed
            print(self.log[-20_000:])
