"""Checking where a job is to write, and what is there already."""

import copy
import io
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from msgspec.structs import replace

from overhand._submit.inputs import Listing, check_name
from overhand._submit.prepared import PreparedStep
from overhand_core.errors import UsageError, short
from overhand_core.files import commit, compression, filesystem
from overhand_core.files.commit import partitions
from overhand_core.files.descriptions import Output, Partitioning
from overhand_core.formats.base import SETTLED
from overhand_core.formats.records import MAGIC, Records
from overhand_core.steps.base import PartStyle

PathLike = str | os.PathLike[str]


def checked_output(
    path: PathLike,
    overwrite: bool | str,
    style: PartStyle,
    listing: Listing,
    steps: list[PreparedStep],
    partition_by: Sequence[str] = (),
) -> Output:
    output = _output(path, overwrite, isinstance(style.format, Records))
    _check_apart(
        output, style, listing, [file for step in steps for file in step.side_files.values()]
    )
    try:
        if overwrite == "partitions":
            with commit.taking_turns([output.path]):
                commit.check(output)
                return _replacing_only_written(output, partition_by, style)
        commit.check(output)
    except OSError as error:
        raise UsageError(f"The output {output.name} cannot be used: {error.strerror}.") from None
    return output


def _output(output: PathLike, overwrite: bool | str, typed: bool) -> Output:
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise UsageError(f"output must be the path of a folder, not {short(output)}.")
    name = os.path.expanduser(os.fspath(output))
    filesystem.check_writable(name)
    path = filesystem.resolve(name)
    check_name(path + name)
    if Path.cwd().is_relative_to(path):
        raise UsageError(f"The output {name} holds the current folder. Name a new folder.")
    return Output(
        path,
        name=name,
        overwrite=bool(overwrite),
        client_path=path,
        typed=typed,
        client_host=socket.gethostname(),
    )


def _check_apart(
    output: Output, style: PartStyle, listing: Listing, side_files: list[Path]
) -> None:
    """An output inside an input folder would be read as input by the next run."""
    path = Path(output.path)
    clashes = [
        file.name
        for file in listing.files
        if file.path.startswith((output.path + os.sep, output.path + "/"))
    ]
    clashes += [str(file) for file in side_files if file.resolve().is_relative_to(path)]
    for root, name in listing.roots:
        if filesystem.would_find(root, f"{output.path}/{style.name_of(0)}"):
            clashes.insert(0, name)
    if clashes:
        raise UsageError(
            f"The output {output.name} overlaps the input {clashes[0]}. Choose a folder outside it."
        )


def _replacing_only_written(output: Output, names: Sequence[str], style: PartStyle) -> Output:
    """For overwrite="partitions". Without `names`, a job's `folder` hook gives the folders."""
    columns = tuple(quote(name, safe="") for name in names)
    suffix = "".join(style.name_of(0).partition(".")[1:])
    layout = Partitioning(columns, suffix, _empty_part(style))
    partitions.check(replace(output, partitioning=layout))
    for name in partitions.parts_in(output)[:1]:
        with filesystem.open_read(f"{output.path}/{name}") as file:
            _check_typed(output, style, file)
            file.seek(0)
            with compression.reading(file, style.compression, name) as contents:
                schema = style.format.settled_schema(contents) if "/" in name else b""
        layout = replace(layout, schemas=(SETTLED + schema,) if schema else ())
    return replace(output, partitioning=layout)


def _check_typed(output: Output, style: PartStyle, part: BinaryIO) -> None:
    """Neither Records nor Text has a suffix to tell it by."""
    if (is_typed := part.read(len(MAGIC)) == MAGIC) != output.typed:
        theirs = "holds Records" if is_typed else "does not hold Records"
        ours = type(style.format).__name__
        raise partitions.refusal(output, f"{theirs}, and this write's format is {ours}")


def _empty_part(style: PartStyle) -> bytes:
    stored, writer = io.BytesIO(), copy.deepcopy(style.format)
    with compression.writing(stored, style.compression) as file, writer.sink(file) as sink:
        sink.flush()
    return stored.getvalue()
