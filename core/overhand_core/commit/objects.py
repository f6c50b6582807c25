"""Publishing on S3, which cannot rename. There, complete means that `_SUCCESS` exists.

Attempts write under a hidden prefix inside the output. To publish: set a copy of any earlier output
aside, record the intent, remove the earlier output, copy the winners in, and write the marker last.
"""

from collections.abc import Sequence

from overhand_core import storage
from overhand_core.errors import UsageError
from overhand_core.model.spec import Output
from overhand_core.model.task import OutputFile
from overhand_core.storage import s3

from . import marker

_STAGING = "_overhand-"


def staging_for(path: str, job_id: str) -> str:
    return f"{path}/{_STAGING}{job_id}"


def _entries(output: Output) -> list[str]:
    names = (file.path[len(output.path) + 1 :] for file in storage.everything_in(output.path))
    return [name for name in names if not name.startswith(_STAGING)]


def check(output: Output) -> None:
    marker.check_replaceable(output, _entries(output))


def prepare(output: Output) -> None:
    try:
        check(output)
        _write(f"{output.staging}/started", b"")  # Better to find out now that it is read-only.
    except OSError as error:
        raise UsageError(
            f"The output {output.name or output.path} cannot be written: {error.strerror}."
        ) from None


def publish(output: Output, files: Sequence[OutputFile]) -> None:
    intent, earlier = f"{output.staging}/intent", f"{output.staging}/earlier"
    if not storage.exists(intent):
        check(output)
        _copy(_entries(output), output.path, earlier)
        _write(intent, marker.contents(files))
    _remove(output, marker.names_in(f"{earlier}/{marker.MARKER}"))
    whole = [file for file in files if not file.pieces]
    s3.copy_all([file.path for file in whole], [f"{output.path}/{file.name}" for file in whole])
    for file in files:
        if file.pieces:
            storage.join(file.pieces, f"{output.path}/{file.name}")
    _write(f"{output.path}/{marker.MARKER}", marker.contents(files))


def clean_up(output: Output) -> None:
    """If publishing had begun and not ended, put the earlier output back first."""
    intent, earlier = f"{output.staging}/intent", f"{output.staging}/earlier"
    if storage.exists(intent):
        if not storage.exists(f"{output.path}/{marker.MARKER}"):
            _remove(output, marker.names_in(intent))
            kept = [file.path[len(earlier) + 1 :] for file in storage.everything_in(earlier)]
            _copy(kept, earlier, output.path)
        s3.abort_uploads(f"{output.path}/")  # A large copy is a multipart upload too.
    storage.remove(output.staging)


def _copy(names: list[str], source: str, target: str) -> None:
    """The marker last."""
    for part in (
        [n for n in names if n != marker.MARKER],
        [n for n in names if n == marker.MARKER],
    ):
        s3.copy_all([f"{source}/{name}" for name in part], [f"{target}/{name}" for name in part])


def _remove(output: Output, names: list[str]) -> None:
    """The marker first."""
    s3.remove_all([f"{output.path}/{marker.MARKER}"])
    s3.remove_all([f"{output.path}/{name}" for name in names])


def _write(path: str, data: bytes) -> None:
    with storage.open_write(path) as file:
        file.write(data)
