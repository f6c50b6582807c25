"""Publishing on S3, which cannot rename. There, complete means that `_SUCCESS` exists.

Attempts write under a hidden prefix inside the output. To publish: record the intent, remove any
earlier output, marker first, copy the winners into place, and write the marker last.
"""

import contextlib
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
    intent, final = f"{output.staging}/intent", f"{output.path}/{marker.MARKER}"
    if not storage.exists(intent):
        check(output)
        _write(
            f"{output.staging}/earlier",
            marker.contents([OutputFile(n, "", 0) for n in _entries(output)]),
        )
        _write(intent, marker.contents(files))
    s3.remove_all([final])
    _remove_listed(output, f"{output.staging}/earlier")
    whole = [file for file in files if not file.pieces]
    s3.copy_all([file.path for file in whole], [f"{output.path}/{file.name}" for file in whole])
    for file in files:
        if file.pieces:
            storage.join(file.pieces, f"{output.path}/{file.name}")
    _write(final, marker.contents(files))


def clean_up(output: Output) -> None:
    intent = f"{output.staging}/intent"
    if storage.exists(intent):
        if not storage.exists(f"{output.path}/{marker.MARKER}"):
            _remove_listed(output, intent)
            _remove_listed(output, f"{output.staging}/earlier")
        with contextlib.suppress(PermissionError):
            s3.abort_uploads(f"{output.path}/")  # A large copy is a multipart upload too.
    storage.remove(output.staging)


def _remove_listed(output: Output, listing: str) -> None:
    s3.remove_all([f"{output.path}/{name}" for name in marker.names_in(listing)])


def _write(path: str, data: bytes) -> None:
    with storage.open_write(path) as file:
        file.write(data)
