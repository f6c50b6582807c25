"""What the master's and the worker's programs do alike: log, stop, and report errors."""

import argparse
import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from overhand_core import VERSION
from overhand_core.errors import Error, UsageError
from overhand_core.sizes import parse_size
from overhand_core.terminal import printable


def parser(program: str, description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=program, description=description)
    made.add_argument("--version", action="version", version=f"{program} {VERSION}")
    made.add_argument(
        "--temporary",
        action="store_true",
        help="stop when standard input closes, and leave nothing behind (LocalCluster does this)",
    )
    made.add_argument(
        "--health-file", type=Path, metavar="FILE", help="touch this every second while all is well"
    )
    return made


def options_of(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """LocalCluster sends a line of JSON: the path of a log, and then further arguments."""
    if sys.argv[-1] != "--options-on-stdin":
        return parser.parse_args()
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    log, *arguments = json.loads(line)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    return parser.parse_args([*sys.argv[1:-1], *arguments])


def size(text: str) -> int:
    try:
        return parse_size(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


def run(program: str, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    try:
        asyncio.run(main())
    except (Error, OSError) as error:
        sys.exit(f"{program}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def show_health(file: Path | None, is_well: Callable[[], bool]) -> None:
    if file:
        asyncio.get_running_loop().call_later(1, show_health, file, is_well)
        if is_well():
            file.touch()


def on_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def on_end_of_stdin(stop: Callable[[], object]) -> None:
    """The pipe closes however the parent ends, SIGKILL included."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        if not os.read(0, 4096):
            loop.remove_reader(0)
            stop()

    loop.add_reader(0, read)
