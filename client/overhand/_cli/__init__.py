"""The `overhand` command."""

import argparse
import gc
import os
import sys

from overhand._display import say
from overhand_core import VERSION
from overhand_core.errors import Error, SetupError, UsageError

from . import cache, check, cluster, jobs, run, streaming

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


def main() -> None:
    gc.freeze()  # Python then ends without searching all that has been imported for garbage.
    parser = argparse.ArgumentParser(prog="overhand", description="MapReduce for Python.")
    parser.add_argument("--version", action="version", version=f"overhand {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (run, check, cluster, jobs, cache):
        command.add_to(commands.add_parser)
    commands.add_parser("streaming", help=streaming.SUMMARY)
    try:
        if sys.argv[1:2] == ["streaming"]:  # It has Hadoop's conventions, and its own parser.
            streaming.main(sys.argv[2:])
        else:
            options = parser.parse_args()
            options.command(options)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except (Error, OSError) as error:
        say("\n".join([f"overhand: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(WRONG_USAGE if isinstance(error, UsageError | SetupError) else FAILED)
    except KeyboardInterrupt as interrupt:
        say("\n".join(["overhand: Interrupted.", *getattr(interrupt, "__notes__", ())]))
        sys.exit(INTERRUPTED)
