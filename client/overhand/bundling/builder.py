"""Building a bundle: the job, the modules it leads to, and their globals as they are now."""

import dis
import os
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import psutil

from overhand_core import limits
from overhand_core.bundle import PYTHON, Bundle, Module
from overhand_core.errors import UsageError
from overhand_core.program import Step
from overhand_core.sizes import format_size

from .pickling import CodePickler, is_data
from .script import running_script
from .sources import SourceFile, find_local


def build_bundle(steps: Sequence[Step], definitions: Iterable[tuple[str, str]]) -> Bundle:
    """`definitions` are the module and name of each class that the input needs."""
    bundle = _Builder().build(steps, definitions)
    if (size := len(bundle.to_bytes())) > limits.BUNDLE_BYTES:
        raise UsageError(
            f"The job's code, parameters and globals come to {format_size(size)}; the limit is "
            f"{format_size(limits.BUNDLE_BYTES)}. Pass large data as a side file or as input."
        )
    return bundle


class _Builder:
    def __init__(self) -> None:
        self._script = running_script()
        self.pickler = CodePickler(self._script)
        self._sources: dict[str, SourceFile] = {}
        self._visited: set[str] = set()

    def build(self, steps: Sequence[Step], definitions: Iterable[tuple[str, str]]) -> Bundle:
        pickled = tuple(map(self._pickle_step, steps))
        for module, name in definitions:
            if sys.modules.get(module) is sys.modules["__main__"]:
                self.pickler.dumps(getattr(sys.modules[module], name.partition(".")[0], None))
            else:
                self.pickler.modules.add(module)
        variables: dict[str, bytes] = {}
        while unvisited := self.pickler.modules - self._visited:
            self._visit(sorted(unvisited))
            used = {n for s in self._sources.values() for f in s.functions for n in f.co_names}
            variables = {name: self._variables(name, used) for name in self._sources}
        main = sys.modules["__main__"]
        named = {c.__name__: c for c in self.pickler.by_value if vars(main).get(c.__name__) is c}
        by_value = self.pickler.dumps(named) if named else b""
        modules = {
            name: Module(source.filename, source.text, source.is_package, variables[name])
            for name, source in self._sources.items()
        }
        return Bundle(
            pickled,
            modules,
            self._script.name if self._script and self._script.name in modules else "",
            PYTHON if self.pickler.needs_same_python else "",
            by_value,
            self.pickler.listings,
        )

    def _pickle_step(self, step: Step) -> bytes:
        try:
            return self.pickler.dumps(step)
        except Exception as error:
            raise UsageError(
                f"{type(step.job).__name__} cannot be sent to the workers: {error}. "
                "Open files, locks and connections in setup(), not in __init__ or as globals."
            ) from None

    def _visit(self, names: Iterable[str]) -> None:
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) in self._visited:
                continue
            self._visited.add(name)
            if name == "__main__" and self._script:
                name, source = self._script.name, self._script.source
            elif found := find_local(name):
                source = found
            else:
                continue
            self._sources[name] = source
            waiting += [name.rpartition(".")[0], *source.imports(name)]
            if module := self._loaded(name):
                waiting += _modules_behind(module)

    def _loaded(self, name: str) -> ModuleType | None:
        return sys.modules.get("__main__" if self._script and name == self._script.name else name)

    def _variables(self, name: str, used: set[str]) -> bytes:
        """The globals that functions use, since the program may have changed them since import."""
        module, source = self._loaded(name), self._sources[name]
        if not module or _was_edited(module, source):
            return b""
        values = {key: value for key, value in vars(module).items() if key in used}
        chosen = {k: v for k, v in values.items() if not k.startswith("__") and is_data(v)}
        if self._script and name == self._script.name:
            late = self._script.late_names & _globals_read(source) & values.keys() - chosen.keys()
            chosen |= {key: values[key] for key in late if self._can_pickle(values[key])}
        return self.pickler.dumps(chosen) if chosen else b""

    def _can_pickle(self, value: Any) -> bool:
        """If not, it may be only the client's. A hook that does need it raises NameError."""
        try:
            CodePickler(self._script).dumps(value)
        except Exception:
            return False
        return True


def _modules_behind(module: ModuleType) -> list[str]:
    """Where its globals come from, which covers imports that the source does not spell out."""
    names = []
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType):
            names.append(value.__name__)
        elif isinstance(value, type | FunctionType) and value.__module__ not in (None, "__main__"):
            names.append(value.__module__)
    return names


def _globals_read(source: SourceFile) -> set[str]:
    steps = (step for function in source.functions for step in dis.get_instructions(function))
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}


def _was_edited(module: ModuleType, source: SourceFile) -> bool:
    """Whether the file has moved on since import. Old globals must not meet new functions."""
    if not source.text or os.path.getmtime(source.filename) < psutil.Process().create_time():
        return False
    values = list(vars(module).values())
    values += [member for v in values if isinstance(v, type) for member in vars(v).values()]
    codes = (value.__code__ for value in values if isinstance(value, FunctionType))
    return any(c.co_filename == source.filename and c not in source.functions for c in codes)
