"""Publishing on S3, which cannot rename. There, complete means that `_SUCCESS` exists.

Attempts write under a hidden prefix inside the output. To publish: claim the output, set a copy of
any earlier one aside, record the intent, remove the earlier output, copy the winners in, and write
the marker last. Earlier partitions that stay are not touched.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from overhand_core import retry
from overhand_core.errors import Error, UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile
from overhand_core.files.filesystem.base import is_outage
from overhand_core.files.filesystem.s3 import S3

from . import marker, partitions

_STAGING = "_overhand-"
# A request's own retries last only a few seconds, and here the output may be half replaced.
_PATIENCE_SECONDS = 120


def staging_for(path: str, job_id: str) -> str:
    return f"{path}/{_STAGING}{job_id}"


def _names(output: Output) -> list[str]:
    return [file.path[len(output.path) + 1 :] for file in filesystem.everything_in(output.path)]


def _entries(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(_STAGING)]


def check(output: Output) -> None:
    if {"", ".", ".."} & set(output.path.split("/")[2:]):
        raise UsageError(
            f"The output {output.path} has //, . or .. in it, which servers treat differently."
        )
    names = _names(output)
    for staging, _, inside in (name.partition("/") for name in names):
        other = f"{output.path}/{staging}"
        if staging.startswith(_STAGING) and inside == "claim" and other != output.staging:
            raise UsageError(
                f"Another job is putting its output in {output.path}, or was cut off while it "
                f"did. If none is running, delete {other}/claim. The next job that may overwrite "
                "the output will then first put back what was there."
            )
    if output.overwrite and _undo_abandoned(output, names):
        names = _names(output)
    marker.check_replaceable(output, _entries(names))
    partitions.check(output)


def _undo_abandoned(output: Output, names: list[str]) -> bool:
    """Of a job that was cut off, once its claim has been deleted. Return whether there was one."""
    intents = (name for name in names if name.startswith(_STAGING) and name.endswith("/intent"))
    stagings = (name.removesuffix("/intent") for name in intents)
    abandoned = [one for one in stagings if "/" not in one and f"{one}/claim" not in names]
    for staging in abandoned:
        clean_up(replace(output, staging=f"{output.path}/{staging}"))
    return bool(abandoned)


def prepare(output: Output) -> None:
    try:
        check(output)
        _write(f"{output.staging}/started", b"")  # Better to find out now that it is read-only.
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: {error.strerror}."
        ) from None


def get_ready(output: Output, files: Sequence[OutputFile]) -> None:
    _persist(output, lambda: _get_ready(output, files))


def switch(output: Output, files: Sequence[OutputFile]) -> None:
    _persist(output, lambda: _switch(output, files))


def withdraw(output: Output) -> None:
    _persist(output, lambda: _remove(output, []))
    _persist(output, lambda: _roll_back(output))


def _persist(output: Output, step: Callable[[], None]) -> None:
    try:
        retry.persist(step, is_outage, _PATIENCE_SECONDS)
    except OSError as error:
        try:
            retry.persist(lambda: _roll_back(output), is_outage, _PATIENCE_SECONDS)
        except OSError:
            raise Error(f"{error}. Any earlier output is kept in {output.staging}.") from None
        raise


def _get_ready(output: Output, files: Sequence[OutputFile]) -> None:
    if not filesystem.exists(intent := f"{output.staging}/intent"):
        # Of two jobs that get here together, at least one sees the other's claim.
        _write(f"{output.staging}/claim", b"")
        check(output)
        kept = set(partitions.kept(output, files))
        replaced = [name for name in _entries(_names(output)) if name not in kept]
        _copy(replaced, output.path, f"{output.staging}/earlier")
        _write(intent, marker.listing([file.name for file in files]))


def _switch(output: Output, files: Sequence[OutputFile]) -> None:
    _remove(output, _set_aside(output))
    kept = partitions.kept(output, files)
    files = partitions.needed(files, kept)
    whole = [file for file in files if not file.pieces]
    S3().copy_all([file.path for file in whole], [f"{output.path}/{file.name}" for file in whole])
    for file in files:
        if file.pieces:
            filesystem.join(file.pieces, f"{output.path}/{file.name}")
    names = [*(file.name for file in files), *kept]
    _write(f"{output.path}/{marker.MARKER}", marker.contents(names))


def _set_aside(output: Output) -> list[str]:
    earlier = f"{output.staging}/earlier"
    return [file.path[len(earlier) + 1 :] for file in filesystem.everything_in(earlier)]


def clean_up(output: Output) -> None:
    _roll_back(output)
    filesystem.remove(output.staging)


def _roll_back(output: Output) -> None:
    """If publishing had begun and not ended, put the earlier output back."""
    intent, earlier = f"{output.staging}/intent", f"{output.staging}/earlier"
    if filesystem.exists(intent):
        if not filesystem.exists(f"{output.path}/{marker.MARKER}"):
            _remove(output, marker.names_in(intent))
            _copy(_set_aside(output), earlier, output.path)
        S3().abort_uploads(f"{output.path}/")  # A large copy is a multipart upload too.


def _copy(names: list[str], source: str, target: str) -> None:
    """The marker last."""
    for part in (
        [n for n in names if n != marker.MARKER],
        [n for n in names if n == marker.MARKER],
    ):
        S3().copy_all([f"{source}/{name}" for name in part], [f"{target}/{name}" for name in part])


def _remove(output: Output, names: list[str]) -> None:
    """The marker first."""
    S3().remove_all([f"{output.path}/{marker.MARKER}"])
    S3().remove_all([f"{output.path}/{name}" for name in names])


def _write(path: str, data: bytes) -> None:
    with filesystem.open_write(path) as file:
        file.write(data)
