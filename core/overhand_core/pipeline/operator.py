"""What every step of a pipeline is."""

from collections.abc import Callable
from typing import Any

from overhand_core.api.job import BuiltInJob
from overhand_core.kernel import Sink

Explain = Callable[[BaseException, Any], object]  # takes an error and the item that led to it


class Operator(BuiltInJob):
    label = ""  # the call that added it, such as map(parse)
    place = ""  # the file and line of that call
    takes_one_item = True  # whether an error is one item's fault, so that it can be skipped

    @property
    def resources(self) -> dict[str, int]:
        """By name, how much all the step's attempts together may hold at once."""
        return {}

    def sink(self, out: Sink, explain: Explain) -> Sink:
        """Takes this step's items, and fills `out`."""
        return out

    def advice_for(self, item: Any) -> str:
        """What to write, if Overhand itself refused this item."""
        return ""


class Enough(BaseException):
    """Ends a task's input early. It goes past every step that is before the one that raised it."""
