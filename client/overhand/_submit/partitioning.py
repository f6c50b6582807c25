"""What `overwrite="partitions"` has to know of the format, and of the output as it is."""

import copy
import io
from collections.abc import Sequence
from typing import BinaryIO
from urllib.parse import quote

from msgspec.structs import replace

from overhand_core.files import compression, filesystem
from overhand_core.files.commit import partitions
from overhand_core.files.descriptions import Output, Partitioning
from overhand_core.formats.base import SETTLED
from overhand_core.formats.records import MAGIC
from overhand_core.steps.part_style import PartStyle


def replacing_only_written(output: Output, names: Sequence[str], style: PartStyle) -> Output:
    """Without `names`, the folders are those that a job's `folder` gives."""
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
