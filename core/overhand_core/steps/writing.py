"""The step that comes before the user's output."""

from overhand_core.formats.column_types import GivenColumns
from overhand_core.observations import columns_in

from .items import ANY_ENDING, ToPairs


class Write(ToPairs):
    """Its `observed_steps` describe the columns that the items had before any function's work."""

    is_implicit = False

    def outline(self) -> object:
        return ANY_ENDING

    def given_columns(self) -> GivenColumns:
        columns = GivenColumns(super().given_columns())
        columns.former = columns_in(self.observed(self.observed_steps))
        return columns
