"""Checking where a job is to write, and what is there already."""

import copy
import io
import os
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from overhand._submit.inputs import Listing, check_name, output_format_of
from overhand._submit.prepared import PreparedStep
from overhand_core.api.job import Job
from overhand_core.errors import UsageError, short
from overhand_core.files import commit, compression, filesystem
from overhand_core.files.commit import marker, partitions
from overhand_core.files.descriptions import Output, Partitioning
from overhand_core.formats.base import SETTLED, Source
from overhand_core.formats.csv import Csv
from overhand_core.formats.parquet import Parquet
from overhand_core.formats.records import MAGIC, Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.settings import checked
from overhand_core.steps.base import PartStyle

PathLike = str | os.PathLike[str]


def style_of(path: PathLike | None, given_format: Any, codec: Any, is_reduced: bool) -> PartStyle:
    """With no format, the output's name decides both that and the compression."""
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    named, named_codec = output_format_of(name)
    chosen = named if given_format is Job.output_format else checked("output_format", given_format)
    codec = checked("compression", codec)
    if chosen.compresses_itself or isinstance(chosen, WholeFiles):
        if codec:
            why = "compresses itself" if chosen.compresses_itself else "writes files as they are"
            raise UsageError(f"{type(chosen).__name__} {why}: leave compression out.")
    elif not codec and named_codec in compression.SUFFIXES:
        fits_the_name = chosen is named or (named.suffix and isinstance(chosen, type(named)))
        codec = named_codec if fits_the_name else codec
    if isinstance(named, Csv) and named.delimiter == "\t":
        named.suffix = ".tsv"
    return PartStyle(chosen, codec, has_folders=True, stem=stem_of(is_reduced))


def stem_of(is_reduced: bool) -> str:
    return "part-r-{:05}" if is_reduced else "part-m-{:05}"


def checked_output(
    path: PathLike,
    overwrite: bool | str,
    style: PartStyle,
    listing: Listing,
    steps: list[PreparedStep],
    partition_by: Sequence[str] = (),
) -> Output:
    output = _output(path, overwrite, isinstance(style.format, Records))
    if isinstance(style.format, WholeFiles) and (partition_by or overwrite == "partitions"):
        raise UsageError(
            "WholeFiles has no partitions. Put the folder in each file's path, as in "
            '(f"{day}/{name}", contents), and replace the output with overwrite=True.'
        )
    side_files = [file for step in steps for file in step.side_files.values()]
    _check_apart(output, style, listing, side_files, may_read_itself=overwrite == "partitions")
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
    output: Output,
    style: PartStyle,
    listing: Listing,
    side_files: list[Path],
    may_read_itself: bool,
) -> None:
    """An output inside an input folder would be read as input by the next run.

    A table may be mended from itself, since nothing in it changes until all has been read.
    """
    inside = f"{output.path}/"
    clashes = [
        name
        for root, name in listing.roots
        if filesystem.would_find(root, inside + style.name_of(0))
        and not (may_read_itself and f"{filesystem.resolve(root)}/".startswith(inside))
    ]
    if not may_read_itself:
        clashes += [file.name for file in listing.files if file.path.startswith(inside)]
        clashes += [str(file) for file in side_files if file.resolve().is_relative_to(output.path)]
    if clashes:
        raise UsageError(
            f"The output {output.name} overlaps the input {clashes[0]}. Choose a folder outside it."
        )


def _replacing_only_written(output: Output, names: Sequence[str], style: PartStyle) -> Output:
    """For overwrite="partitions". Without `names`, a job's `folder` hook gives the folders."""
    suffix = "".join(style.name_of(0).partition(".")[1:])
    layout = Partitioning(tuple(names), suffix, _empty_part(style))
    parts = partitions.parts_in(output)
    if isinstance(style.format, Parquet) and len(parts) == 1 and parts[0].endswith(suffix):
        # Its columns are those that the rows would have had, so its bytes cannot be foreseen.
        with filesystem.open_read(f"{output.path}/{parts[0]}") as file:
            if not any(Parquet().batches(Source(file, parts[0]))):
                file.seek(0)
                layout = replace(layout, empty_part=file.read())
    partitions.check(replace(output, partitioning=layout))
    for name in parts[:1]:
        with filesystem.open_read(f"{output.path}/{name}") as file:
            _check_typed(output, style, file)
    layout = replace(layout, schemas=_settled(output, style, parts))
    lacks_header = bool(marker.says_no_header(output.path))
    return replace(output, partitioning=layout, lacks_header=lacks_header)


def _settled(output: Output, style: PartStyle, parts: list[str]) -> tuple[bytes, ...]:
    """The earlier partitions' schemas. Only those of Parquet may differ from each other."""

    def schema_of(name: str) -> bytes:
        with (
            filesystem.open_read(f"{output.path}/{name}") as file,
            compression.reading(file, style.compression, name) as contents,
        ):
            return style.format.settled_schema(contents)

    samples = list({name.rpartition("/")[0]: name for name in parts if "/" in name}.values())
    with ThreadPoolExecutor() as pool:
        schemas = pool.map(schema_of, samples if isinstance(style.format, Parquet) else samples[:1])
        return tuple(SETTLED + schema for schema in dict.fromkeys(schemas) if schema)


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
