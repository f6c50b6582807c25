"""The running script, if a worker can import it without running the job again."""

import ast
import functools
import sys
import threading
import traceback
from dataclasses import dataclass
from typing import Any

from overhand_core.origins import is_local

from .refusals import is_a_connection
from .sources import SourceFile, as_imported, name_for_script, read_source
from .statements import is_guard, names_bound


@dataclass(frozen=True)
class Script:
    name: str  # under which workers import it
    source: SourceFile
    late_names: frozenset[str]  # the globals that importing it does not set as running it does
    missing_names: frozenset[str]  # those of them that it does not set at all

    def defines(self, definition: Any) -> bool:
        """Whether a class or function of __main__ will be there when the script is imported."""
        names = definition.__qualname__.split(".")
        found: object = sys.modules["__main__"]
        for name in names:
            found = getattr(found, name, None)
        return found is definition and names[0] not in self.late_names


def running_script() -> Script | None:
    main = sys.modules["__main__"]
    filename = getattr(main, "__file__", None)
    source = read_source(filename) if filename and is_local(filename) else None
    if not filename or not source or not (source := as_imported(main, source)):
        return None
    guards, late_names, missing_names = _guards_in(source.tree)
    line = _line_being_run(vars(main))
    if not any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards):
        return None
    made_on_import = (value for key, value in list(vars(main).items()) if key not in late_names)
    if any(map(is_a_connection, made_on_import)):
        return None
    spec = getattr(main, "__spec__", None)
    name = spec.name if spec and "." in spec.name else name_for_script(filename)
    # Instances that workers make will ask for their classes under this name.
    sys.modules.setdefault(name, main)
    return Script(name, source, late_names, missing_names)


@functools.lru_cache(8)
def _guards_in(tree: ast.Module) -> tuple[list[ast.If], frozenset[str], frozenset[str]]:
    """With the script's late names and its missing names."""
    guards = list(filter(is_guard, tree.body))
    guarded = frozenset(name for guard in guards for name in names_bound(guard))
    imported = [node for node in tree.body if node not in guards]
    imported += (node for guard in guards for node in guard.orelse)
    declared = {name for n in ast.walk(tree) if isinstance(n, ast.Global) for name in n.names}
    return guards, guarded | declared, guarded.difference(declared, *map(names_bound, imported))


def _line_being_run(main_globals: dict[str, Any]) -> int:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    # To look at a function's f_locals would copy them, and keep what it has deleted alive.
    outermost = ((frame, line) for frame, line in frames if frame.f_code.co_name == "<module>")
    lines = [line for frame, line in outermost if frame.f_globals is main_globals]
    return lines[-1] if lines else 0
