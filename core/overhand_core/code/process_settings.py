"""What the client's program has set for its whole process, as it applies in a task."""

import os
import time
from collections.abc import Iterable, Mapping

import msgspec


class ProcessSettings(msgspec.Struct, frozen=True):
    """For a cluster that the program has started, whose workers are as it was at that time."""

    folder: bytes = b""
    variables: dict[bytes, bytes | None] = {}  # that have changed since; None if one was removed

    @staticmethod
    def since(starts: Iterable[Mapping[bytes, bytes]]) -> "ProcessSettings":
        """`starts` are the environments that the workers were started with."""
        changed = {name for then in starts for name, _ in then.items() ^ os.environb.items()}
        return ProcessSettings(os.getcwdb(), {name: os.environb.get(name) for name in changed})

    def apply(self) -> None:
        if self.folder:
            os.chdir(self.folder)
        for name, value in self.variables.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        if b"TZ" in self.variables:
            time.tzset()
