"""Large results without `output`, which stay in the cluster's store until something reads them.

The rounds of a loop then never travel. The cluster keeps such a result until it is fetched or is
garbage, and a client that closes fetches those that are left, so that they outlast the cluster.

A cache is such a result of any size. The cluster keeps it even once it is fetched, until it is
garbage or its client has gone, and closing does not fetch it.
"""

import contextlib
import dataclasses
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from msgspec.structs import replace

from overhand import _display as display
from overhand._results.result import Result
from overhand._results.temporary import finalize
from overhand._submit.submission import Submission
from overhand_core.errors import ClusterError, Error, UsageError
from overhand_core.terminal import printable_errors

from . import transfer
from .link import Link

_SECONDS_TO_RELEASE = 2  # when the client closes or the program ends


class StoredResult:
    """The files of a result in the cluster's store.

    Only the Result refers to this object, so the two become garbage together.
    """

    def __init__(self, link: Link, result: Result) -> None:
        self._link, self._id = link, result.id
        self._outcome, self._folder = result.outcome, result.place
        self._fetching = threading.Lock()
        self._is_fetched = False
        self._definitions: set[tuple[str, str]] | None = None

    def definitions(self) -> set[tuple[str, str]]:
        if self._definitions is None:
            with self._explaining_loss():
                self._definitions = self._link.definitions(self._id)
        return self._definitions

    @printable_errors()
    def fetch(self) -> None:
        outcome, folder = self._outcome, self._folder
        with self._fetching, self._explaining_loss(), display.for_library() as progress:
            if self._is_fetched:
                return
            # Any other result is still in the store only because linking has failed already.
            if not (outcome.output.is_cache and transfer.link_pairs(outcome, folder)):
                transfer.download_pairs(self._link, self._id, outcome, folder, progress)
            self._is_fetched = True

    @contextlib.contextmanager
    def _explaining_loss(self) -> Iterator[None]:
        try:
            yield
        except (ClusterError, UsageError) as error:
            if not self._outcome.output.is_cache:
                raise type(error)(
                    f"The result of job {self._id} cannot be fetched from the cluster. {error}"
                ) from None
            raise ClusterError(
                f"A cached dataset cannot be read. {error} A cache is freed when its client "
                "closes, or is out of touch for long. Call cache() again on what it was made from."
            ) from None


class StoredResults:
    """The stored results and caches of one client, which alone may release them."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._results: weakref.WeakValueDictionary[str, Result] = weakref.WeakValueDictionary()
        self._unwanted: SimpleQueue[str | None] = SimpleQueue()  # job ids, and None to stop
        self._stop_releasing: Callable[[], None] | None = None
        self._holder = ""

    def holding(self, submission: Submission) -> Submission:
        """If the job makes a cache, have the master free the cache should this client go."""
        if not submission.output.is_cache or not self._link.locator.outlives_client:
            return submission
        if not self._holder:
            self._holder = secrets.token_hex(8)
            arguments = self._link, self._holder, weakref.ref(self)
            threading.Thread(target=_keep_holding, args=arguments, daemon=True).start()
        output = replace(submission.output, holder=self._holder)
        return dataclasses.replace(submission, output=output)

    def add(self, result: Result) -> None:
        """Release the cluster's copy once the result is garbage, or is fetched and no cache."""
        if not self._stop_releasing:
            # The garbage collector runs anywhere, even inside gRPC, so it only queues an id.
            arguments = self._link, self._unwanted
            thread = threading.Thread(target=_keep_releasing, args=arguments, daemon=True)
            thread.start()
            self._stop_releasing = finalize(self, _stop, thread, self._unwanted)
        last_user = result if result.outcome.output.is_cache else result.stored
        # The finalizer keeps this object, and so its threads, alive for as long as it is needed.
        weakref.finalize(last_user, self._release, result.id)
        self._results[result.id] = result

    def _release(self, job_id: str) -> None:
        self._unwanted.put(job_id)

    def fetch_all(self) -> None:
        for result in list(self._results.values()):
            if result.outcome.output.is_cache:
                continue
            try:
                result.fetch()
            except (Error, OSError) as error:
                display.say(f"Warning: {error}")
                if isinstance(error, ClusterError):
                    break  # The rest would wait as long, and fare no better.

    def close(self) -> None:
        for job_id in list(self._results):
            self._unwanted.put(job_id)
        self._results.clear()
        if self._stop_releasing:
            self._stop_releasing()


def _keep_holding(link: Link, holder: str, owner: weakref.ref[StoredResults]) -> None:
    with contextlib.suppress(Error, ValueError):  # The link, or its channel, has been closed.
        while owner():
            link.hold(holder)


def _keep_releasing(link: Link, unwanted: SimpleQueue[str | None]) -> None:
    while job_id := unwanted.get():
        with contextlib.suppress(Error):
            link.collected(job_id)


def _stop(thread: threading.Thread, unwanted: SimpleQueue[str | None]) -> None:
    unwanted.put(None)
    if thread is not threading.current_thread():
        thread.join(_SECONDS_TO_RELEASE)
