"""How the last step of a stage writes part files."""

from dataclasses import dataclass, field

from overhand_core.files import compression
from overhand_core.formats.base import Format
from overhand_core.formats.records import Records


@dataclass(frozen=True)
class PartStyle:
    """How part files are written and named. The default is for those that a later stage reads."""

    format: Format = field(default_factory=Records)
    compression: str = ""
    has_folders: bool = False  # whether they are the user's output, and so go by `folder`
    stem: str = "part-{:05}"
    needs_folders: bool = False  # whether `folder` may not leave a pair in the output's top one

    def name_of(self, index: int) -> str:
        suffixes = self.format.suffix + compression.SUFFIXES.get(self.compression, "")
        return self.stem.format(index) + suffixes
