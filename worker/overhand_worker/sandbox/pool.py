"""A worker's idle task processes, and the fork servers that make new ones."""

import asyncio

from .forker import ForkServer, Preloads
from .processes import TaskProcess

_MOST_IDLE_SERVERS = 2  # of those that have a job's libraries


class ProcessPool:
    """A process serves one job, so that no job sees what another has imported or changed."""

    def __init__(self, scratch: str, slots: int) -> None:
        self._scratch, self._slots = scratch, slots
        self._idle: list[TaskProcess] = []
        self._warnings: dict[str, list[str]] = {}  # by job
        # The one that was used last comes last.
        self._servers = {Preloads(): ForkServer(scratch, slots, "")}
        self._preloads: dict[str, Preloads] = {}  # by job

    def take(self, job: str, preloads: Preloads) -> TaskProcess:
        for process in self._idle:
            if process.job == job and process.is_alive:
                self._idle.remove(process)
                return process
        server = self.server_for(preloads, is_for_new_job=job not in self._preloads)
        self._preloads[job] = preloads
        control, readers = server.fork()
        return TaskProcess(job, control, *readers)

    def server_for(self, preloads: Preloads, is_for_new_job: bool = True) -> ForkServer:
        """A server that has forked nothing can still become the one for tables."""
        server, plain = self._servers.pop(preloads, None), self._servers.get(Preloads())
        if not (server or preloads.libraries) and plain and not plain.has_forked:
            server = self._servers.pop(Preloads())
        server = server or ForkServer(self._scratch, self._slots, preloads.libraries)
        self._servers[preloads] = server
        if preloads.has_tables and is_for_new_job:
            server.preload_tables()
        return server

    async def give_back(self, process: TaskProcess) -> None:
        if not process.is_fresh:
            await self.discard(process)
            return
        self._idle.append(process)
        # A process that has loaded a model does not make way for each small job in between.
        alike = [other for other in self._idle if other.has_entered == process.has_entered]
        if len(alike) > self._slots:
            self._idle.remove(alike[0])
            await self.discard(alike[0])

    async def discard(self, process: TaskProcess) -> None:
        async def leave_and_kill() -> None:
            if problem := await process.leave():
                warning = "A function failed as it was left, so what it held may be lost."
                self._warnings.setdefault(process.job, []).append(f"{warning}\n{problem}")
            await process.kill()

        await asyncio.shield(leave_and_kill())

    async def forget(self, job: str) -> tuple[str, ...]:
        """Return any warnings about the job's processes."""
        leaving = [process for process in self._idle if process.job == job]
        self._idle = [process for process in self._idle if process.job != job]
        await asyncio.gather(*map(self.discard, leaving))
        self._preloads.pop(job, None)
        in_use = set(self._preloads.values())
        idle = [
            preloads for preloads in self._servers if preloads.libraries and preloads not in in_use
        ]
        for preloads in idle[:-_MOST_IDLE_SERVERS]:
            self._servers.pop(preloads).close()
        return tuple(self._warnings.pop(job, ()))

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
