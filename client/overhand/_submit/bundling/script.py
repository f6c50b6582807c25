"""The running script, if a worker can import it without running the job again."""

import sys
import threading
import traceback
from dataclasses import dataclass
from typing import Any

from overhand_core.origins import is_local

from .refusals import is_a_connection
from .source_file import SourceFile, read_source
from .sources import as_imported, name_for_script


@dataclass(frozen=True)
class Script:
    name: str  # under which workers import it
    source: SourceFile

    def defines(self, definition: Any) -> bool:
        """Whether a class or function of __main__ will be there when the script is imported."""
        names = definition.__qualname__.split(".")
        found: object = sys.modules["__main__"]
        for name in names:
            found = getattr(found, name, None)
        return found is definition and names[0] not in self.source.late_names


def running_script() -> Script | None:
    main = sys.modules["__main__"]
    filename = getattr(main, "__file__", None)
    on_disk = read_source(filename) if filename and is_local(filename) else None
    source = on_disk and as_imported(main, on_disk)
    if not source or not source.is_guarded(_line_being_run(vars(main))):
        return None
    made_on_import = [
        value for key, value in vars(main).copy().items() if key not in source.late_names
    ]
    if any(map(is_a_connection, made_on_import)):
        return None
    spec = getattr(main, "__spec__", None)
    name = spec.name if spec and "." in spec.name else name_for_script(source.filename)
    # Instances that workers make will ask for their classes under this name.
    sys.modules.setdefault(name, main)
    return Script(name, source)


def _line_being_run(main_globals: dict[str, Any]) -> int:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    # To look at a function's f_locals would copy them, and keep what it has deleted alive.
    outermost = ((frame, line) for frame, line in frames if frame.f_code.co_name == "<module>")
    lines = [line for frame, line in outermost if frame.f_globals is main_globals]
    return lines[-1] if lines else 0
