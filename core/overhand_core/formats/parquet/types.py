"""For `folder_columns`."""

from ..arrow.types import as_cells as as_cells
from ..arrow.types import type_of as type_of
