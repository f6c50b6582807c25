"""The client's calls to the master, which ride out its restarts."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.empty_pb2 import Empty

from overhand._display import say
from overhand_core import VERSION, retry
from overhand_core.errors import ClusterError, WaitTimeout
from overhand_core.files.descriptions import InputFile
from overhand_core.messages.status import ClusterInfo, JobReport, Kept, Update, WorkerReport
from overhand_core.packages.environment import Environment
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome
from overhand_proto import channels
from overhand_proto.channels import RpcError
from overhand_proto.codec import from_message, to_message
from overhand_proto.v1 import jobs_pb2 as pb
from overhand_proto.v1 import plan_pb2
from overhand_proto.v1.jobs_pb2_grpc import JobsStub

from . import threads
from .locators import Locator, NotYet

T = TypeVar("T")

_NOTHING = Empty()  # the request of a call that has no parameters
_RESTART_SECONDS = 30
_CALL_SECONDS = 60
_PAUSE_SECONDS = 0.1
_UNREMARKED_SECONDS = 1  # how long a master may be away before the user is told
AFTER_THE_LOG = 1 << 62  # a cursor for those who do not want what the job printed


class Link:
    """A `method` is the name of a call in jobs.proto, since each failure brings a new stub."""

    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self._is_closed = False
        self._channel: grpc.Channel | None = None
        self._away_since: float | None = math.inf  # A master that never answered is not away.
        self._is_said_to_be_away = False
        try:
            version = self.describe(locator.seconds_to_start).version
            if version != VERSION:
                raise ClusterError(
                    f"This client is Overhand {VERSION} and the cluster is {version}. "
                    "Install the same version on both."
                )
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        self.connection = self.locator.connection()
        if not channels.has_lost_threads():
            self._channel = channels.blocking_channel(self.connection)
            self._stub = JobsStub(self._channel)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClusterError("The client has been closed.")
        self.locator.check_alive()

    def close(self) -> None:
        self._is_closed = True
        if self._channel and not channels.has_lost_threads():  # If it has, that is the parent's.
            self._channel.close()

    def _bind(self, method: str, request: object, timeout: float | None) -> Callable[[], Any]:
        self._check_open()
        if not self._channel:
            self._connect()
        if channels.has_lost_threads():
            from . import relay

            call = relay.method_of(self.connection, method)
        else:
            call = getattr(self._stub, method)
        return functools.partial(call, request, metadata=self.connection.metadata, timeout=timeout)

    def _invoke(self, method: str, request: object, timeout: float | None) -> Any:
        answer = threads.call(self._bind(method, request, timeout))
        self._note_answer()
        return answer

    def _stream(self, method: str, request: object, timeout: float | None) -> Iterator[Any]:
        for message in threads.stream(self._bind(method, request, timeout)):
            self._note_answer()
            yield message

    def _note_answer(self) -> None:
        if self._is_said_to_be_away:
            say("The master is back.")
        self._away_since, self._is_said_to_be_away = None, False

    def _note_absence(self) -> None:
        self._away_since = self._away_since or time.monotonic()
        is_long = time.monotonic() - self._away_since > _UNREMARKED_SECONDS
        if is_long and not self._is_said_to_be_away:
            self._is_said_to_be_away = True
            say(
                f"The master at {self.connection.address} does not answer. Waiting for it: "
                "jobs carry on once it is started again."
            )

    def persist(self, attempt: Callable[[], T], patience: float = _RESTART_SECONDS) -> T:
        """Repeat `attempt` while the master is away, for up to `patience` seconds."""
        try:
            return retry.persist(attempt, self._recover, patience)
        except RpcError as error:
            raise channels.error_of(error, self.connection.address) from None

    def _recover(self, error: BaseException) -> bool:
        """Get ready for another try, if the error says that the master may come back."""
        if not isinstance(error, RpcError):
            return isinstance(error, NotYet)
        self._check_open()
        if not channels.is_unreachable(error) or channels.is_wrong_certificate(error):
            return False
        self._note_absence()
        with contextlib.suppress(ClusterError):
            self._connect()
        return True

    def _call(self, method: str, request: object = _NOTHING) -> Any:
        return self.persist(lambda: self._invoke(method, request, _CALL_SECONDS))

    def describe(self, patience: float = _RESTART_SECONDS) -> ClusterInfo:
        info = self.persist(lambda: self._invoke("Describe", _NOTHING, 5), patience)
        return from_message(info, ClusterInfo)

    def environments(self) -> list[Environment]:
        kinds = self._call("ListEnvironments").environments
        return [from_message(kind, Environment) for kind in kinds]

    def stored(self, job_id: str, sizes: dict[str, int]) -> set[str]:
        """The names of the entries that the store has whole, and now keeps for the job."""
        request = pb.Entries(job=job_id, sizes=sizes)
        return set(self._call("Stored", request).names) if sizes else set()

    def readable(self, files: list[InputFile]) -> set[str]:
        """The paths of the files that the master can read, and sees as the client does."""
        request = pb.FileList(files=[to_message(file, plan_pb2.InputFile) for file in files])
        return set(self._call("Readable", request).names) if files else set()

    def upload(self, chunks: Iterator[pb.UploadChunk]) -> None:
        is_wanted = True
        try:
            self._invoke("Upload", itertools.takewhile(lambda _: is_wanted, chunks), None)
        finally:
            is_wanted = False  # After Ctrl-C, the call's thread would send the rest.

    def download(self, job_id: str) -> Iterator[bytes]:
        chunks = self._stream("Download", pb.JobRequest(id=job_id), None)
        return (chunk.data for chunk in chunks)

    def definitions(self, job_id: str) -> set[tuple[str, str]]:
        """The modules and names of the classes that a result in the store needs."""
        names = self._call("Definitions", pb.JobRequest(id=job_id)).names
        parts = (qualified.partition(":") for qualified in names)
        return {(module, name) for module, _, name in parts}

    def submit(self, spec: JobSpec) -> None:
        self._call("Submit", to_message(spec, plan_pb2.JobSpec))

    def status(self, job_id: str) -> JobReport:
        status = from_message(self._call("GetJob", pb.JobRequest(id=job_id)), JobReport)
        if status.waiting_for:
            self.locator.replace_workers()
        return status

    def cancel(self, job_id: str) -> None:
        self._call("Cancel", pb.JobRequest(id=job_id))

    def collected(self, job_id: str) -> None:
        self._call("Collected", pb.JobRequest(id=job_id))

    def hold(self, holder: str) -> None:
        """Renew the lease on a client's caches. If the master is away, nothing is printed."""
        try:
            self._bind("Hold", pb.Holder(id=holder), _CALL_SECONDS)()
        except RpcError:
            time.sleep(_UNREMARKED_SECONDS)
            self._check_open()
            with contextlib.suppress(ClusterError):
                self._connect()

    def outcome(self, job_id: str) -> Outcome | None:
        """Wait for the job to end, and return what it has made if it has succeeded."""
        *_, last = self.watch(job_id, AFTER_THE_LOG, None)
        return last.outcome

    def kept(self, is_clearing: bool) -> Kept:
        return from_message(self._call("ClearKept" if is_clearing else "ListKept"), Kept)

    def dashboard(self) -> str:
        answer = self._call("SignIn")
        address = self.locator.dashboard_address(answer.host, answer.port)
        return f"http://{address}/?ticket={answer.ticket}"

    def jobs(self) -> list[JobReport]:
        jobs = self._call("ListJobs").jobs
        return [from_message(job, JobReport) for job in jobs]

    def workers(self) -> list[WorkerReport]:
        workers = self._call("ListWorkers").workers
        return [from_message(worker, WorkerReport) for worker in workers]

    def watch(self, job_id: str, cursor: int, timeout: float | None) -> Iterator[Update]:
        """Updates until the job ends, however long the master is away in between."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)

        def check_deadline() -> None:
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"Job {job_id} has not ended after {timeout:g} s.") from None

        while True:
            # Even with no time left, there is enough to learn that the job has ended.
            left = None if timeout is None else max(deadline - time.monotonic(), 0) + 1
            request = pb.JobRequest(id=job_id, cursor=cursor)
            try:
                for message in self._stream("Watch", request, left):
                    update = from_message(message, Update)
                    cursor = update.cursor
                    yield update
                    if update.status.waiting_for:
                        self.locator.replace_workers()
                    if not update.status.state.is_final:
                        check_deadline()
                return
            except RpcError as error:
                if not self._recover(error):
                    raise channels.error_of(error, self.connection.address) from None
                time.sleep(_PAUSE_SECONDS)
                check_deadline()
