"""Counters: the engine's, and the rules for a job's own."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping

from overhand_core import limits
from overhand_core.errors import Error, short

BUILT_IN = (
    "map_input_records",
    "map_output_records",
    "combine_input_records",
    "combine_output_records",
    "reduce_input_groups",
    "reduce_input_records",
    "reduce_output_records",
    "shuffle_bytes",
    "spilled_records",
    "skipped_records",
    "reused_tasks",
)


def total(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for part in parts:
        sums.update(part)
    return sums


def own(counters: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in counters.items() if name not in BUILT_IN}


def within_limits(counters: Mapping[str, int]) -> dict[str, int]:
    """For showing a job that may yet fail for going past them."""
    first = itertools.islice(counters.items(), limits.COUNTER_NAMES + len(BUILT_IN))
    return {name: amount for name, amount in first if -(1 << 63) <= amount < 1 << 63}


def check_new_name(name: object, names_so_far: int) -> None:
    if not isinstance(name, str):
        raise Error(f"A counter's name must be a str, not {short(name)}.")
    if name in BUILT_IN:
        raise Error(f"The counter {name!r} is the engine's own. Choose another name.")
    if len(name) > limits.COUNTER_NAME_LENGTH:
        raise Error(
            f"The counter name {short(name)} is over {limits.COUNTER_NAME_LENGTH} characters long."
        )
    name.encode()  # A lone surrogate could not be reported.
    check_name_count(names_so_far + 1)


def check_name_count(names: int) -> None:
    if names > limits.COUNTER_NAMES:
        raise Error(
            f"The job has over {limits.COUNTER_NAMES:,} counter names. "
            "To count that many things, yield them as keys."
        )


def check_amounts(counters: Mapping[str, int]) -> None:
    for name, amount in counters.items():
        if not -(1 << 63) <= amount < 1 << 63:
            raise Error(f"The counter {name!r} has grown past 64 bits.")
