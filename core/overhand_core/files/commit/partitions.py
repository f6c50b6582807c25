"""Replacing only the folders that a job writes, and keeping the rest."""

import posixpath
from collections.abc import Iterable, Sequence

from overhand_core.errors import UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile

from .marker import LITTER, MARKER, SKIPPED_FILE


def parts_in(output: Output) -> list[str]:
    """The names of the parts that the output has now."""
    return sorted(filter(_is_part, filesystem.relative_names(output.path)))


def _is_part(name: str) -> bool:
    is_staged = name.startswith("_overhand-")
    return not is_staged and name not in (MARKER, SKIPPED_FILE) and not name.endswith(LITTER)


def check(output: Output) -> None:
    """Refuse an earlier output with which the new parts would not make one table."""
    wanted = output.partitioning
    if not wanted:
        return
    for name in parts_in(output):
        *folders, part = name.split("/")
        columns = tuple(folder.partition("=")[0] for folder in folders)
        suffix = "".join(part.partition(".")[1:])
        if suffix != wanted.suffix:
            theirs, ours = _kind(suffix), _kind(wanted.suffix)
            raise refusal(
                output, f"has parts with {theirs}, and this write makes parts with {ours}"
            )
        is_alike = columns == wanted.columns if wanted.columns else bool(folders)
        if not is_alike and (folders or not _holds(output, name, wanted.empty_part)):
            ours = ", ".join(wanted.columns) or "its job's folder method"
            theirs = f"is partitioned by {', '.join(columns)}" if columns else "is not partitioned"
            raise refusal(output, f"{theirs}, and this write is by {ours}")


def _kind(suffix: str) -> str:
    return f"the suffix {suffix}" if suffix else "no suffix"


def _holds(output: Output, name: str, contents: bytes) -> bool:
    with filesystem.open_read(f"{output.path}/{name}") as file:
        return file.read(len(contents) + 1) == contents


def refusal(output: Output, difference: str) -> UsageError:
    return UsageError(
        f'The output {output.name} {difference}. overwrite="partitions" needs them to agree; '
        "overwrite=True replaces the whole output."
    )


def kept(output: Output, files: Sequence[OutputFile]) -> list[str]:
    """The earlier parts that stay beside these files."""
    if not output.partitioning:
        return []
    replaced = {"", *(posixpath.dirname(file.name) for file in files)}
    return [name for name in parts_in(output) if posixpath.dirname(name) not in replaced]


def needed(files: Iterable[OutputFile], kept_parts: list[str]) -> list[OutputFile]:
    """`files`, less the part that stands for an empty output if there are real ones beside it."""
    return [file for file in files if "/" in file.name or not kept_parts]
