"""What the client's program has set for its whole process, as it applies in a task."""

import decimal
import logging
import os
import sys
import time
from collections.abc import Iterable, Mapping

from overhand_core.structs import FrozenStruct


class ProcessSettings(FrozenStruct):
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


class LogLevels(FrozenStruct):
    loggers: dict[str, int] = {}
    disabled: int = logging.NOTSET  # by logging.disable
    shown: int = logging.WARNING  # the lowest that any of the client's handlers takes

    @staticmethod
    def here() -> "LogLevels":
        known = [logging.root, *logging.root.manager.loggerDict.values()]
        loggers = [logger for logger in known if isinstance(logger, logging.Logger)]
        levels = [
            handler.level
            for logger in loggers
            for handler in logger.handlers
            if not isinstance(handler, logging.NullHandler)
        ]
        return LogLevels(
            {logger.name: logger.level for logger in loggers if logger.level or not logger.parent},
            logging.root.manager.disable,
            min(levels, default=logging.WARNING),
        )

    def apply(self) -> None:
        for name, level in self.loggers.items():
            logging.getLogger(name).setLevel(level)
        logging.disable(self.disabled)
        # Handlers do not travel. This one serves until the job's own code adds any.
        logging.lastResort = logging.StreamHandler(sys.stderr)
        logging.lastResort.setLevel(self.shown)


class DecimalContext(FrozenStruct):
    """How `decimal` arithmetic rounds."""

    precision: int
    rounding: str
    traps: tuple[str, ...]  # the names of the signals that raise

    @staticmethod
    def here() -> "DecimalContext":
        context = decimal.getcontext()
        traps = (signal.__name__ for signal, is_set in context.traps.items() if is_set)
        return DecimalContext(context.prec, context.rounding, tuple(traps))

    def apply(self) -> None:
        context = decimal.getcontext()
        context.prec, context.rounding = self.precision, self.rounding
        for signal in context.traps:
            context.traps[signal] = signal.__name__ in self.traps
