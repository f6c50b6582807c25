"""Building a bundle: the job, the modules it leads to, and their globals as they are now."""

import copy
import inspect
import os
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType

from overhand._submit.requirements import without_block
from overhand_core import limits
from overhand_core.code.bundle import PYTHON, Bundle, Module, Unsent, Variable
from overhand_core.code.log_levels import LogLevels
from overhand_core.code.reach import Reach, globals_read
from overhand_core.errors import UsageError
from overhand_core.sizes import format_size
from overhand_core.steps.base import Step

from . import state
from .data import package_data
from .imports import Imports
from .pickling import CodePickler
from .refusals import cannot_travel, refusal
from .script import running_script
from .seeds import is_seeded, take_seeds
from .sources import (
    SourceFile,
    as_imported,
    find_local,
    is_local_module,
    modules_behind,
    was_edited,
)


def build_bundle(
    steps: Sequence[Step], definitions: Iterable[tuple[str, str]]
) -> tuple[Bundle, Imports]:
    """`definitions` are the module and name of each class that the input needs."""
    builder = _Builder()
    bundle = builder.build(steps, definitions)
    if (size := len(bundle.to_bytes())) > limits.BUNDLE_BYTES:
        raise UsageError(
            f"The job's code, parameters and globals come to {format_size(size)}; the limit is "
            f"{format_size(limits.BUNDLE_BYTES)}. Pass large data as a side file or as input."
        )
    return bundle, builder.imports(steps)


class _Builder:
    def __init__(self) -> None:
        self._script = running_script()
        self.pickler = CodePickler(self._script)
        self._sources: dict[str, SourceFile] = {}
        self._visited: set[str] = set()
        self._edited: list[str] = []  # files that no longer have the code that was imported
        self._unsent: list[Unsent] = []
        self._sent_globals: set[str] = set()  # of the script

    def build(self, steps: Sequence[Step], definitions: Iterable[tuple[str, str]]) -> Bundle:
        try:
            pickled = tuple(map(self._pickle_step, steps))
            for home, name in definitions:
                if sys.modules.get(home) is sys.modules["__main__"]:
                    self.pickler.share(getattr(sys.modules[home], name.partition(".")[0], None))
                else:
                    self.pickler.modules.add(home)
            pickled_state = self._pickle_state()
        except Exception as error:
            raise self._refusal(steps, error) from None
        if operators := [step for step in steps if step.job is None]:
            self._check_pipeline(operators)
        modules = {
            name: Module(
                source.filename, without_block(source.text), source.is_package, source.reads_files
            )
            for name, source in self._sources.items()
        }
        loaded = list(filter(None, map(self._loaded, self._sources)))
        return Bundle(
            pickled,
            pickled_state,
            modules,
            self._script.name if self._script and self._script.name in modules else "",
            PYTHON if self.pickler.needs_same_python else "",
            {name: without_block(text) for name, text in self.pickler.listings.items()},
            tuple(map(os.fsencode, sys.argv)),
            package_data(modules),
            take_seeds(steps, loaded),
            tuple(self._unsent),
            LogLevels.here(),
            is_seeded=is_seeded(steps, loaded),
        )

    def imports(self, steps: Sequence[Step]) -> Imports:
        script = self._script.name if self._script else ""
        return Imports(steps, self.pickler, self._sources, self._visited, script, self._loaded)

    def _refusal(self, steps: Sequence[Step], error: Exception) -> UsageError:
        if found := refusal(steps, CodePickler(self._script).dumps):
            return found
        names = " > ".join(step.label for step in steps if step.job is not None)
        advice = " Open files, locks and connections in setup(), not in __init__ or as globals."
        return UsageError(
            f"{names or 'The pipeline'} cannot be sent to the workers: {error}."
            + (advice if names else "")
        )

    def _check_pipeline(self, operators: list[Step]) -> None:
        if self._edited:
            raise UsageError(
                f"{self._edited[0]} has been edited since it was imported, so the workers would "
                "run other code than this program does. Reload it with importlib.reload, or start "
                "the program again."
            )
        if not self._script or self._script.name not in self._sources:
            return
        main = vars(sys.modules["__main__"])
        read = state.globals_read_in(self._script.source)
        left_behind = (self._script.missing_names & read & main.keys()) - self._sent_globals
        for operator in operators if left_behind else ():
            for function in Reach(operator, is_local_module).functions:
                names = left_behind.intersection(globals_read(function.__code__))
                if names and function.__globals__ is main:
                    name = min(names)
                    raise cannot_travel(
                        operator, f"{function.__name__}'s variable {name}", main[name]
                    )

    def _pickle_step(self, step: Step) -> bytes:
        if step.job is None:
            return self.pickler.dumps_sharing_code(step)
        job = copy.copy(step.job)
        for name, value in vars(step.job).items():
            is_the_classes = inspect.getattr_static(type(job), name, None) is value
            if is_the_classes and not isinstance(value, state.SCALARS):
                vars(job)[name] = self.pickler.share(value)
        return self.pickler.dumps_sharing_code(step.replace(job=job))

    def _pickle_state(self) -> bytes:
        """What is pickled may lead to more modules, which have globals of their own."""
        while True:
            self._visit(sorted(self.pickler.modules - self._visited))
            pickled = self.pickler.dumps_state(self._variables())
            if self.pickler.modules <= self._visited:
                return pickled

    def _variables(self) -> list[Variable]:
        sources = self._sources.values()
        used = {name for source in sources for code in source.functions for name in code.co_names}
        found: list[Variable | Unsent] = []
        for name, source in self._sources.items():
            module = self._loaded(name)
            if not module or was_edited(module, source):  # Old globals must not meet new functions.
                continue
            is_script = self._script and self._script.name == name
            late = self._script.late_names if self._script and is_script else frozenset()
            for key, value in list(vars(module).items()):
                if key in late and key in state.globals_read_in(source):
                    found.append(Variable(name, "", key, value))
                elif key not in late and (key in used or callable(value)) and key[:2] != "__":
                    found += state.variables_behind(name, module, source, key, used)
        variables = (variable for variable in found if isinstance(variable, Variable))
        sent, self._unsent = state.sorted_out(variables, self._script)
        self._unsent += [variable for variable in found if isinstance(variable, Unsent)]
        script = self._script and self._script.name
        self._sent_globals = {variable.name for variable in sent if variable.module == script}
        return sent

    def _visit(self, names: Iterable[str]) -> None:
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) in self._visited:
                continue
            self._visited.add(name)
            if name == "__main__" and self._script:
                name, source = self._script.name, self._script.source
            elif found := find_local(name):
                source = self._as_imported(name, found)
            else:
                continue
            self._sources[name] = source
            waiting += [name.rpartition(".")[0], *source.imports(name)]
            if module := self._loaded(name):
                waiting += modules_behind(module)

    def _as_imported(self, name: str, source: SourceFile) -> SourceFile:
        module = self._loaded(name)
        if not (imported := as_imported(module, source) if module else source):
            self._edited.append(source.filename)
        return imported or source

    def _loaded(self, name: str) -> ModuleType | None:
        return sys.modules.get("__main__" if self._script and name == self._script.name else name)
