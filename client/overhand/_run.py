"""The functions that find their own client."""

import atexit
import os
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from overhand_core.api.job import Job
from overhand_core.formats.base import Format
from overhand_core.terminal import printable_errors

from ._daemons import expect_tables, starting_early
from ._dataset.actions import GETTING_READY
from ._dataset.dataset import Dataset
from ._dataset.sources import holding, reading
from ._display import warn
from ._results.result import Result
from ._submit.chains import Chain
from ._submit.submission import PathLike, prepare

if TYPE_CHECKING:
    from ._cluster.client import Client

T = TypeVar("T")


@printable_errors()
def run(
    job: Job | Chain,
    input: object,
    output: PathLike | None = None,
    *,
    overwrite: bool | str = False,
    inline: bool = False,
    **settings: Any,
) -> Result:
    """Run a job to its end on the cluster that `Client()` finds, or in this process if `inline`.

    Keywords override the job's settings of the same names.
    """
    if inline:
        from ._runners.inline import run_inline

        result = run_inline(prepare(job, input, output, overwrite, settings))
        warn(result)
        return result
    with starting_early():
        submission = prepare(job, input, output, overwrite, settings)
        expect_tables(submission.uses_tables)
        from ._cluster.client import Client  # An inline job has no need of gRPC.

        with Client() as client:
            return client.run_prepared(submission)


def read(input: object, format: Format | None = None, *, with_path: bool = False) -> Dataset[Any]:
    """The values of the input's records. Without a format, each file's name decides.

    `input` is whatever a job takes. `WholeFiles`, `Records`, `Pairs` and a job's result give
    `(key, value)`, and `with_path` gives `(path, item)`.

    >>> _ = Path("shops.csv").write_text("shop,city\\nA,Oslo\\n")
    >>> list(overhand.read("shops.csv"))
    [{'shop': 'A', 'city': 'Oslo'}]
    """
    return reading(shared_client, input, format, with_path)


def from_items(items: Iterable[T]) -> Dataset[T]:
    """These objects, as they are now. A pandas, Polars or Arrow table gives its rows as dicts.

    >>> list(overhand.from_items(range(3)))
    [0, 1, 2]
    """
    return holding(shared_client, items)


_clients: dict[int, "Client"] = {}  # by process: a forked child neither uses nor ends its parent's
_locks: dict[int, threading.Lock] = {}  # by process too, since a fork may copy a lock that is held


def shared_client() -> "Client":
    """This process's client, which is made when an action first needs it."""
    from ._cluster.client import Client

    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if process not in _clients:
            _clients[process] = Client()
            atexit.register(_close_shared_client)  # Only now, to come before its cluster's ending.
        return _clients[process]


def _getting_ready() -> AbstractContextManager[None]:
    return nullcontext() if os.getpid() in _clients else starting_early()


GETTING_READY[shared_client] = _getting_ready


def _close_shared_client() -> None:
    if client := _clients.pop(os.getpid(), None):
        client.close_at_exit()
