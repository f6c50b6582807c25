"""What tasks have seen of the data, for later steps and for refusals.

No task sees all the data, and nothing may depend on how tasks are cut. So a step reports a few
*observations* when its task ends, and only their union over all its tasks means anything.

    COLUMN   the items that the step gives have this column, of this type (`formats.column_types`)
    DOUBT    the job cannot be meant, for the reason in `value`, unless a task has the proof
    PROOF    answers the step's doubt of the same name
    EXCUSE   answers it too, if all the step's excuses of that name have the same `value`

A step may have kinds of its own as well, which only the steps that name it will read.
"""

from collections import Counter
from collections.abc import Iterable

from overhand_core.errors import Error
from overhand_core.structs import FrozenStruct

COLUMN, DOUBT, PROOF, EXCUSE = "column", "doubt", "proof", "excuse"

# By name, in the order that they were met, with each type that was observed for the column.
KnownColumns = dict[str, list[bytes]]


class Observation(FrozenStruct):
    kind: str
    name: str
    value: bytes = b""
    step: int = 0  # that made it. The task fills this in.


def columns_in(observations: Iterable[Observation]) -> KnownColumns:
    columns: KnownColumns = {}
    for seen in observations:
        if seen.kind == COLUMN:
            types = columns.setdefault(seen.name, [])
            if seen.value and seen.value not in types:
                types.append(seen.value)
    return columns


def of_columns(columns: KnownColumns) -> list[Observation]:
    return [
        Observation(COLUMN, name, kind)
        for name, types in columns.items()
        for kind in types or [b""]
    ]


def standing_doubts(observations: list[Observation]) -> list[Observation]:
    proved = {(seen.step, seen.name) for seen in observations if seen.kind == PROOF}
    excuses = Counter((seen.step, seen.name) for seen in set(observations) if seen.kind == EXCUSE)
    proved.update(doubt for doubt, count in excuses.items() if count == 1)
    doubts = (seen for seen in observations if seen.kind == DOUBT)
    return [doubt for doubt in doubts if (doubt.step, doubt.name) not in proved]


def refuse_doubts(observations: list[Observation], step_name: str) -> None:
    """Takes all that one step has observed."""
    if doubts := standing_doubts(observations):
        raise Error(f"{step_name}: {doubts[0].value.decode()}")
