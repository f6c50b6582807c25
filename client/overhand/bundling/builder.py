"""Building a bundle: the job, the modules it leads to, and their globals as they are now."""

import os
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType

from overhand_core import limits
from overhand_core.bundle import PYTHON, Bundle, Module
from overhand_core.errors import UsageError
from overhand_core.program import Step
from overhand_core.sizes import format_size

from . import state
from .pickling import CodePickler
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
        for home, name in definitions:
            if sys.modules.get(home) is sys.modules["__main__"]:
                self.pickler.dumps(getattr(sys.modules[home], name.partition(".")[0], None))
            else:
                self.pickler.modules.add(home)
        variables = b""
        while unvisited := self.pickler.modules - self._visited:
            self._visit(sorted(unvisited))
            loaded = {
                name: (module, source)
                for name, source in self._sources.items()
                if (module := self._loaded(name))
            }
            # One pickle for all, so that two names for one object stay that way.
            variables = self.pickler.dumps(state.gather(loaded, self._script))
        main = sys.modules["__main__"]
        named = {c.__name__: c for c in self.pickler.by_value if vars(main).get(c.__name__) is c}
        by_value = self.pickler.dumps(named) if named else b""
        modules = {
            name: Module(source.filename, source.text, source.is_package)
            for name, source in self._sources.items()
        }
        return Bundle(
            pickled,
            modules,
            self._script.name if self._script and self._script.name in modules else "",
            PYTHON if self.pickler.needs_same_python else "",
            by_value,
            self.pickler.listings,
            variables,
            tuple(map(os.fsencode, sys.argv)),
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


def _modules_behind(module: ModuleType) -> list[str]:
    """Where its globals come from, which covers imports that the source does not spell out."""
    names = []
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType):
            names.append(value.__name__)
        elif isinstance(value, type | FunctionType) and value.__module__ not in (None, "__main__"):
            names.append(value.__module__)
    return names
