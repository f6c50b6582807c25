"""Replacing only the folders that a job writes, and keeping the rest."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from overhand_core.errors import UsageError
from overhand_core.files import filesystem
from overhand_core.files.descriptions import Output, OutputFile, Partitioning
from overhand_core.files.folder_names import NO_VALUE, value_named

from .marker import LITTER, MARKER, SKIPPED_FILE, STAGING

# A CSV file gives these back for a gap and for bools, whose folders are spelt otherwise.
_CSV_CELLS = {"": NO_VALUE, "True": "true", "False": "false"}


def parts_in(output: Output) -> list[str]:
    """The names of the parts that the output has now."""
    return sorted(filter(_is_part, filesystem.relative_names(output.path)))


def _is_part(name: str) -> bool:
    is_staged = name.startswith(STAGING)
    return not is_staged and name not in (MARKER, SKIPPED_FILE) and not name.endswith(LITTER)


def check(output: Output) -> None:
    """Refuse an earlier output with which the new parts would not make one table."""
    wanted = output.partitioning
    if not wanted:
        return
    for name in parts_in(output):
        *folders, part = name.split("/")
        columns = tuple(unquote(folder.partition("=")[0]) for folder in folders)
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
    layout = output.partitioning
    if not layout:
        return []
    written = {"", *(posixpath.dirname(file.name) for file in files)}
    new = {_identity(folder, layout): folder for folder in written}
    parts, staying = parts_in(output), set()
    for folder in set(map(posixpath.dirname, parts)):
        successor = new.get(_identity(folder, layout))
        if successor is None:
            staying.add(folder)
        elif folder not in written:
            _refuse_padded(output, folder, successor)
    return [name for name in parts if posixpath.dirname(name) in staying]


def _identity(folder: str, layout: Partitioning) -> tuple[object, ...]:
    """What is equal for all the spellings of one partition's path.

    A name has no type, so the new values decide: 1.1 and 1.10 are one number, but two texts.
    """
    levels: list[object] = []
    for level in folder.split("/"):
        name, sign, spelt = level.partition("=")
        name, text = (unquote(part, errors="surrogateescape") for part in (name, spelt))
        if layout.suffix.startswith((".csv", ".tsv")) and layout.columns:
            spelt = _CSV_CELLS.get(spelt, spelt)
            text = _CSV_CELLS.get(text, text)
        value = value_named(text) if name in layout.typed_columns else text
        levels.append((name, None if spelt == NO_VALUE else value) if sign else level)
    return tuple(levels)


def _refuse_padded(output: Output, old: str, new: str) -> None:
    """07 may be the month 7, or a code that has nothing to do with that number."""
    for theirs, ours in zip(old.split("/"), new.split("/"), strict=True):
        name, _, text = map(unquote, theirs.partition("="))
        if re.fullmatch(r"0\d+", text) and text != unquote(ours.partition("=")[2]):
            raise UsageError(
                f"The output {output.name} has the folder {old}, which may or may not be the same "
                f"partition as {new}. Give the column {name!r} as text, such as {text!r}, or "
                "write all the partitions again with overwrite=True."
            )


def needed(files: Iterable[OutputFile], kept_parts: list[str]) -> list[OutputFile]:
    """`files`, less the part that stands for an empty output if there are real ones beside it."""
    return [file for file in files if "/" in file.name or not kept_parts]
