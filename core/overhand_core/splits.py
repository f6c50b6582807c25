"""Cutting a list of files into the shares of map tasks."""

from collections.abc import Iterator, Sequence

from . import limits
from .errors import UsageError
from .model.spec import InputFile
from .model.task import Piece, Share

_USUAL_TASKS = 16
_SMALLEST_DEFAULT = 256 << 10
_LARGEST_DEFAULT = 32 << 20  # Larger tasks are no faster, and need more memory or more spills.
_FILES_PER_TASK = 2_000
_SLACK = 1.1  # A task may be this much over the size, which spares tiny last tasks.


def default_split_size(total_bytes: int) -> int:
    """From the input alone, so that the cluster's size has no effect on the result."""
    usual = min(max(-(-total_bytes // _USUAL_TASKS), _SMALLEST_DEFAULT), _LARGEST_DEFAULT)
    return max(usual, 4 * total_bytes // limits.MAP_TASKS)


def plan_splits(
    files: Sequence[InputFile], split_size: int = 0, packs_files: bool = True
) -> tuple[Share, ...]:
    """Shares that cover the files in order. There is always at least one."""
    total_bytes = sum(file.size for file in files)
    size = split_size or default_split_size(total_bytes)
    if sum(file.size for file in files if file.splittable) // size > limits.MAP_TASKS:
        raise UsageError(
            f"A split_size of {size:,} cuts this input into more than {limits.MAP_TASKS:,} "
            "map tasks. Choose a larger one."
        )
    shares: list[list[Piece]] = [[]]
    filled = 0
    for file in files:
        for piece in _pieces(file, size):
            length = piece.end - piece.start
            is_full = filled + length > size * _SLACK or len(shares[-1]) == _FILES_PER_TASK
            if (is_full or not packs_files) and shares[-1]:
                shares.append([])
                filled = 0
            shares[-1].append(piece)
            filled += length
    return tuple(Share(pieces=tuple(pieces)) for pieces in shares)


def _pieces(file: InputFile, size: int) -> Iterator[Piece]:
    start = 0
    while file.splittable and file.size - start > size * _SLACK:
        yield Piece(file, start, start + size)
        start += size
    yield Piece(file, start, file.size)
