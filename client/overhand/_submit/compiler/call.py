"""One of the user's calls on a dataset, as messages name it."""

import os
import sys
from typing import Any, NamedTuple

from overhand_core.kernel import fields


class Call(NamedTuple):
    label: str  # such as map(parse)
    place: str  # the file and line

    @staticmethod
    def to(method: str, *shown: Any) -> "Call":
        """The call that the user's code is making now."""
        frame = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("overhand."):
            frame = frame.f_back
        labels = ", ".join(fields.label(argument) for argument in shown if argument is not None)
        return Call(f"{method}({labels})", f"{frame.f_code.co_filename}:{frame.f_lineno}")

    @property
    def title(self) -> str:
        return f"{self.label} at {os.path.basename(self.place)}"
