"""Getting a job's files to the cluster, and its result back.

A file in a shared folder is read in place. Any other goes into the cluster's store, under a name
made from its path and modification time, so that it is not sent again while it is unchanged.
"""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from overhand._display import Display
from overhand._packages.archives import PackagePlan, with_packages
from overhand._packages.own import stamp_of
from overhand._submit.submission import Submission
from overhand_core.code.bundle import Bundle
from overhand_core.digests import digest_of
from overhand_core.errors import ClusterError, Error, UsageError
from overhand_core.files import commit, filesystem, store
from overhand_core.files.descriptions import InputFile, Output, OutputFile, SideFile, output_id
from overhand_core.messages.status import ClusterInfo
from overhand_core.plan.graph import JobSpec
from overhand_core.plan.outcome import Outcome, Written
from overhand_proto.channels import CHUNK_BYTES
from overhand_proto.v1 import jobs_pb2 as pb

from .link import Link

_NAMES_PER_CALL = 200  # A call has a deadline, and on S3 each name costs the master a request.


class Delivery:
    """One job's files on their way to the cluster."""

    def __init__(self, link: Link, info: ClusterInfo, submission: Submission, folder: str) -> None:
        """`folder` is for temporary files."""
        self._link, self._store, self._folder = link, info.store, folder
        self._submission, self._job_id = submission, submission.id
        self._paths = link.locator.path_map(info)
        self._workspace = store.workspace_of(submission.id)
        self._uploads: dict[str, filesystem.FileInfo] = {}  # by name in the store

    def send(self, code: Bundle, package_plans: list[PackagePlan], display: Display) -> JobSpec:
        """Upload what the cluster lacks, and describe the job in the cluster's paths."""
        submission, present = self._submission, self._inputs_on_cluster()
        files = [self._input(file, present) for file in submission.input.files]
        spec = submission.spec(files, *map(self._output, submission.outputs))
        steps = tuple(
            replace(described, side_files=tuple(map(self._side_file, step.side_files.items())))
            for described, step in zip(spec.steps, submission.steps, strict=True)
        )
        bundle_path = f"{self._folder}/bundle"
        Path(bundle_path).write_bytes(code.to_bytes())
        bundle = self._send(bundle_path, f"{self._workspace}/bundle")
        # The digests come before the upload, which refuses any file that has changed meanwhile.
        spec = submission.with_digests(replace(spec, steps=steps, bundle=bundle))
        self._send_packages(package_plans)
        self._link.persist(lambda: self._upload(display))
        return with_packages(spec, package_plans, self._store)

    def _inputs_on_cluster(self) -> set[str]:
        """The earlier results that are in the store, and the files that can be read in place."""
        listing = self._submission.input
        results = {
            store.result_of(result.id): sum(file.size for file in result.outcome.files)
            for result in set(listing.earlier_results.values())
        }
        kept_results = self._link.stored(self._job_id, results)
        shared = []
        for file in listing.files:
            if not filesystem.is_remote(file.path) and (path := self._paths.for_reading(file.path)):
                shared.append(replace(file, path=path))
        if self._link.locator.sees_what_the_client_sees:
            return kept_results | {file.path for file in shared}
        # A shared folder may hide a file from the cluster's user, or be mounted from elsewhere.
        return kept_results | self._link.readable(shared)

    def _send_packages(self, plans: list[PackagePlan]) -> None:
        """Build and send the archives that the store lacks."""
        by_name = {archive.name: archive for plan in plans for archive in plan.archives}
        for name in by_name.keys() - self._link.stored(self._job_id, dict.fromkeys(by_name, 0)):
            path = f"{self._folder}/{os.path.basename(name)}"
            by_name[name].write(path)
            self._send(path, name)

    def _output(self, output: Output) -> Output:
        path = self._paths.for_writing(output.path)
        return replace(output, path=path or "", is_in_store=not path)

    def _input(self, file: InputFile, present: set[str]) -> InputFile:
        if filesystem.is_remote(file.path):
            return file
        listing = self._submission.input
        result = listing.earlier_results.get(file.path)
        if result and (folder := store.result_of(result.id)) in present:
            name = Path(file.path).relative_to(result.place)
            return replace(file, path=f"{self._store}/{folder}/{name}", stamp=0)
        if result:
            result.fetch()  # It may be in the store of another cluster.
        if result or file.path in listing.from_memory:
            # A copy, because the client may be gone before the job is.
            path = self._send(file.path, f"{self._workspace}/input-{len(self._uploads)}")
        elif (shared := self._paths.for_reading(file.path)) and shared in present:
            return replace(file, path=shared)
        else:
            path = self._send(file.path, _cache_name(file.path))
        size = filesystem.describe(file.path).size
        return replace(file, path=path, size=size, stamp=0)

    def _side_file(self, named: tuple[str, Path]) -> SideFile:
        """A side file is never read in place, so that every worker gets the same contents."""
        name, path = named
        return SideFile(name, self._send(str(path), _cache_name(os.path.realpath(path))))

    def _send(self, path: str, name: str) -> str:
        self._uploads[name] = filesystem.describe(path)
        return f"{self._store}/{name}"

    def _link_into_store(self, path: str, name: str) -> bool:
        """Hard-link a temporary file of the client's, which never changes. Return success."""
        if self._link.locator.sees_what_the_client_sees:
            with contextlib.suppress(OSError):
                target = Path(self._store, name)
                target.parent.mkdir(exist_ok=True)
                os.link(path, target)
                return True
        return False

    def _upload(self, display: Display) -> None:
        sizes = [
            (name, file.size)
            for name, file in self._uploads.items()
            if name.startswith(store.CACHE) or self._link_into_store(file.path, name)
        ]
        stored = set()
        for start in range(0, len(sizes), _NAMES_PER_CALL):
            stored |= self._link.stored(self._job_id, dict(sizes[start : start + _NAMES_PER_CALL]))
        missing = {name: file for name, file in self._uploads.items() if name not in stored}
        if not missing:
            return
        problems: list[Exception] = []

        def chunks() -> Iterator[pb.UploadChunk]:
            # gRPC runs this in a thread of its own, and would swallow an exception.
            total, sent = sum(file.size for file in missing.values()), 0
            try:
                for name, file in missing.items():
                    for chunk in _chunks_of(self._job_id, name, file):
                        yield chunk
                        sent += len(chunk.data)
                        display.transferring("upload", sent, total)
            except (OSError, UsageError) as error:
                problems.append(UsageError(str(error)))

        try:
            self._link.upload(chunks())
        finally:
            if problems:
                raise problems[0] from None


def _cache_name(path: str) -> str:
    return store.cached(digest_of(ascii([socket.gethostname(), path]), stamp_of(path)))


def _chunks_of(job_id: str, name: str, file: filesystem.FileInfo) -> Iterator[pb.UploadChunk]:
    with filesystem.open_read(file.path) as stream:
        for start in range(0, file.size or 1, CHUNK_BYTES):
            data = stream.read(CHUNK_BYTES)
            # Checked before the last chunk goes, so that a torn copy never enters the store.
            if start + CHUNK_BYTES >= file.size and filesystem.describe(file.path) != file:
                raise UsageError(f"{file.path} changed while it was being sent to the cluster.")
            yield pb.UploadChunk(job=job_id, name=name, size=file.size, data=data)


def link_pairs(outcome: Outcome, folder: str) -> bool:
    """On the master's own file system, links do instead of copies. Return whether they did."""
    try:
        for file in outcome.files:
            target = Path(folder, file.name)
            target.parent.mkdir(exist_ok=True)
            os.link(Path(outcome.output.path, file.name), target)
            if target.stat().st_size != file.size:
                raise _damaged(file)
    except OSError:
        return False
    return True


def download_pairs(
    link: Link, job_id: str, outcome: Outcome, folder: str, display: Display
) -> None:
    """Bring the result of a job that has no output from the store into `folder`."""
    _download(link, job_id, outcome, [Path(folder, file.name) for file in outcome.files], display)


def collect_output(link: Link, job_id: str, outcome: Outcome, display: Display) -> None:
    """Put in place, whole, those of the job's outputs that are waiting in the store."""
    if outcome.in_store and not outcome.is_collected:
        from filelock import FileLock  # It is slow to import, and a local cluster never needs it.

        lock = Path(tempfile.gettempdir(), f"overhand-{job_id}.lock")
        with FileLock(lock):  # Several clients may be waiting for one job.
            latest = link.outcome(job_id)
            if not (latest and latest.is_collected):
                _deliver(link, job_id, outcome, display)
                link.collected(job_id)
        lock.unlink(missing_ok=True)


def _deliver(link: Link, job_id: str, outcome: Outcome, display: Display) -> None:
    publications = [
        _on_client(written, output_id(job_id, number))
        for number, written in enumerate(outcome.written)
        if written.output.is_in_store
    ]
    try:
        with contextlib.ExitStack() as cleaning:
            for output, _ in publications:
                cleaning.callback(commit.clean_up, output)
            if any(commit.is_published(output) for output, _ in publications):
                # A client was killed in the middle of publishing, so all the files are here.
                ready = [
                    (output, files) for output, files in publications if commit.is_ready(output)
                ]
                commit.publish(*ready)
                return
            for output, _ in publications:
                commit.clean_up(output)  # after a client that was killed before that
                commit.prepare(output)
            targets = [Path(file.path) for _, files in publications for file in files]
            _download(link, job_id, outcome, targets, display)
            commit.publish(*publications)
    except OSError as error:
        names = " or ".join(output.name for output, _ in publications)
        raise Error(
            f"The output {names} cannot be written: {error.strerror}. The cluster keeps it "
            f"until client.job({job_id!r}).wait() succeeds."
        ) from None


def _on_client(written: Written, name: str) -> commit.Publication:
    path = written.output.client_path
    output = replace(written.output, path=path, staging=commit.staging_for(path, name))
    return output, [
        replace(file, path=os.path.join(output.staging, str(number)), pieces=())
        for number, file in enumerate(written.files)
    ]


def _download(
    link: Link, job_id: str, outcome: Outcome, targets: list[Path], display: Display
) -> None:
    files = [file for written in outcome.in_store for file in written.files]

    def download() -> None:
        chunks, received = link.download(job_id), 0
        total = sum(file.size for file in files)
        for file, target in zip(files, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # It may be a link to the store's own copy.
            with target.open("wb") as stream:
                while stream.tell() < file.size and (data := next(chunks, b"")):
                    received += stream.write(data)
                    display.transferring("download", received, total)
                if stream.tell() != file.size:
                    raise _damaged(file)

    link.persist(download)


def _damaged(file: OutputFile) -> ClusterError:
    return ClusterError(f"The cluster's copy of {file.name} is damaged. Run the job again.")
