"""The step that comes before the user's output."""

from overhand_core.formats.column_types import GivenColumns
from overhand_core.kernel import Pairing, Sink
from overhand_core.observations import columns_in

from .base import Explain
from .items import ANY_ENDING, ToPairs


class Write(ToPairs):
    """Its `observed_steps` describe the columns that the items had before any function's work."""

    is_implicit = False
    missing_key: str | None = None  # what to write for a pair's key of None

    def sink(self, out: Sink, explain: Explain) -> Sink:
        pairing = Pairing(out, explain)
        pairing.missing_key = self.missing_key
        return pairing

    def outline(self) -> object:
        return ANY_ENDING

    def given_columns(self) -> GivenColumns:
        columns = GivenColumns(super().given_columns())
        columns.former = columns_in(self.observed(self.observed_steps))
        return columns
