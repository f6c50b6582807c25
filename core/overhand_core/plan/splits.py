"""Cutting a list of files into the splits of map tasks."""

from collections.abc import Iterator, Sequence

from overhand_core import limits
from overhand_core.digests import digest_of
from overhand_core.errors import UsageError
from overhand_core.files.descriptions import FileRange, InputFile

from .tasks import Split

_USUAL_TASKS = 16
_USUAL_TASKS_THAT_COMBINE = 8  # Each sorts and sends most of the keys, however little it reads.
_SMALLEST_DEFAULT = 256 << 10
_SMALLEST_THAT_SHUFFLES = 2 << 20  # Each task makes a run in every bucket, however small.
_LARGEST_DEFAULT = 32 << 20  # Larger tasks are no faster, and need more memory or more spills.
_FILES_PER_TASK = 2_000
_STEADY_SIZE = 16 << 20
_MOST_FILES_APART = 2_000
_SLACK = 1.1  # A task may be this much over the size, which spares tiny last tasks.


def default_split_size(
    total_bytes: int, combines: bool = False, slots: int = 0, shuffles: bool = False
) -> int:
    """Without `slots` it depends on the input alone, and so is the same on every runner."""
    tasks = _USUAL_TASKS_THAT_COMBINE if combines else _USUAL_TASKS
    if slots and total_bytes > tasks * _SMALLEST_DEFAULT:
        fewer = min(tasks, total_bytes // _SMALLEST_THAT_SHUFFLES) if shuffles else tasks
        tasks = slots if combines else max(fewer, 2 * slots)
        rounds = -(-max(tasks, -(-total_bytes // _LARGEST_DEFAULT)) // slots)
        tasks = rounds * slots  # so that no slot is idle in the last round
    usual = min(max(-(-total_bytes // tasks), _SMALLEST_DEFAULT), _LARGEST_DEFAULT)
    return max(usual, 4 * total_bytes // limits.MAP_TASKS)


def plan_splits(
    files: Sequence[InputFile],
    split_size: int | None = None,
    packs_files: bool = True,
    combines: bool = False,
    slots: int = 0,
    shuffles: bool = False,
) -> tuple[Split, ...]:
    """Splits that cover the files in order. There is always at least one."""
    total_bytes = sum(file.size for file in files)
    size = split_size or default_split_size(total_bytes, combines, slots, shuffles)
    _check_count(files, size)
    splits: list[list[FileRange]] = [[]]
    filled = 0
    for file in files:
        for part in _ranges(file, size):
            length = part.end - part.start
            is_full = filled + length > size * _SLACK or len(splits[-1]) == _FILES_PER_TASK
            if (is_full or not packs_files) and splits[-1]:
                splits.append([])
                filled = 0
            splits[-1].append(part)
            filled += length
    return tuple(Split(tuple(ranges)) for ranges in splits)


def plan_steady_splits(files: Sequence[InputFile], split_size: int | None) -> tuple[Split, ...]:
    """For reuse: a file that comes, goes or changes has no effect on the splits of the others.

    Past some thousands of files, neighbours do share tasks. A file's name decides whether it starts
    a new group, so a change reaches only its own group, unless it doubles the size of the input.
    """
    total_bytes = sum(file.size for file in files)
    # The default size changes only by doubling, and only when there would be too many tasks.
    doublings = (4 * total_bytes // _STEADY_SIZE // limits.MAP_TASKS).bit_length()
    size = split_size or _STEADY_SIZE << doublings
    files_in_a_group = 1 << (len(files) // _MOST_FILES_APART).bit_length()
    groups: list[list[InputFile]] = [[]]
    for file in files:
        name = file.identity if file.format is None else file.name
        if groups[-1] and int(digest_of(name), 16) % files_in_a_group == 0:
            groups.append([])
        groups[-1].append(file)
    _check_count(files, size)
    return tuple(split for group in groups for split in plan_splits(group, size))


def _check_count(files: Sequence[InputFile], size: int) -> None:
    if sum(file.size for file in files if file.splittable) // size > limits.MAP_TASKS:
        raise UsageError(
            f"A split_size of {size:,} cuts this input into more than {limits.MAP_TASKS:,} "
            "map tasks. Choose a larger one."
        )


def _ranges(file: InputFile, size: int) -> Iterator[FileRange]:
    start = 0
    while file.splittable and file.size - start > size * _SLACK:
        yield FileRange(file, start, start + size)
        start += size
    yield FileRange(file, start, file.size)
