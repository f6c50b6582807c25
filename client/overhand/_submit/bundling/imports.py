"""What a bundle's code imports from outside the bundle, and so which packages it needs.

The lines that only the client runs do not count: those under the script's guard, and the script's
functions that nothing else leads to. A program can thus plot its results with a library that the
workers could never be sent.
"""

import ast
import functools
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.util import resolve_name
from types import FunctionType, ModuleType

from overhand_core.api.job import Job
from overhand_core.code.origins import OUR_PACKAGES
from overhand_core.code.reach import Reach
from overhand_core.inspection import code_objects
from overhand_core.steps.base import Step

from .pickling import CodePickler, imports_in
from .script import is_guard
from .sources import SourceFile, imports_among, is_local_module, locate, modules_behind

_IMPORTS_UNSEEN = re.compile(r"\b(import_module|__import__|entry_points|pickle|joblib)\b")


class Imports:
    """The work is done on demand, because a local cluster has the client's packages already."""

    def __init__(
        self,
        steps: Sequence[Step],
        pickler: CodePickler,
        sources: Mapping[str, SourceFile],
        named: Iterable[str],
        script: str,
        loaded: Callable[[str], ModuleType | None],
    ) -> None:
        """`named` are all the modules that any of the sources may import."""
        self._steps, self._pickler, self._script, self._loaded = steps, pickler, script, loaded
        self.sources = sources
        self._for_batches = [name for step in steps for name in step.modules]
        self._named = {*named, *self._for_batches}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """By name, each module outside the bundle and the standard library that may be meant."""
        names = self._named - self.sources.keys()
        return {name: file for name in names if (file := file_of(name))}

    @property
    def own_modules(self) -> dict[str, SourceFile]:
        """Those in the bundle that are not the script, nor inside a package that is there too."""
        regular = {name for name, one in self.sources.items() if os.path.isfile(one.filename)}
        outermost = (name for name in regular if name.rpartition(".")[0] not in regular)
        return {name: self.sources[name] for name in sorted(outermost) if name != self._script}

    @functools.cached_property
    def certain(self) -> set[str]:
        """The job cannot run without these."""
        within = {name for one in self._functions for name in imports_in(one.__code__)}
        called = (one for one in self._functions if one not in self._methods_never_named)
        starts = (self._pickler.modules - within) | set(self._for_batches)
        starts |= {name for function in called for name in _always_imported_by(function)}
        return self._closure(starts, lambda name, source: source.tree.body, are_nested=False)

    @functools.cached_property
    def possible(self) -> set[str]:
        """With those that are imported only in some cases, or where the job may never come."""
        starts = self._pickler.modules | self.certain
        return self._closure(starts, self._run_by_workers, are_nested=True)

    @property
    def has_unseen(self) -> bool:
        """Whether the code may load modules that no import statement names."""
        texts = (source.text for name, source in self.sources.items() if name in self.possible)
        return any(map(_IMPORTS_UNSEEN.search, (*texts, *self._pickler.listings.values())))

    @functools.cached_property
    def _functions(self) -> list[FunctionType]:
        reached = (Reach(step, is_local_module).functions for step in self._steps)
        by_value = (one for one in self._pickler.by_value if isinstance(one, FunctionType))
        return [*by_value, *(function for functions in reached for function in functions)]

    @functools.cached_property
    def _methods_never_named(self) -> list[FunctionType]:
        """A job's class may have some that only the client calls."""
        codes = [one.__code__ for one in self._functions]
        codes += [inner for code in codes for inner in code_objects(code)]
        named = {*dir(Job), *(name for code in codes for name in code.co_names)}
        members = (one for step in self._steps for one in inspect.getmembers_static(type(step.job)))
        return [getattr(value, "__func__", value) for name, value in members if name not in named]

    def _closure(
        self,
        starts: Iterable[str],
        statements_of: Callable[[str, SourceFile], Iterable[ast.stmt]],
        are_nested: bool,
    ) -> set[str]:
        found, waiting = set[str](), list(starts)
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            found.add(name)
            waiting.append(self._script if name == "__main__" else name.rpartition(".")[0])
            if source := self.sources.get(name):
                statements = statements_of(name, source)
                nodes = _all_within(statements) if are_nested else statements
                waiting += source.resolved(name, imports_among(nodes))
                if are_nested and name != self._script and (module := self._loaded(name)):
                    waiting += modules_behind(module)
        return found

    def _run_by_workers(self, name: str, source: SourceFile) -> list[ast.stmt]:
        body = source.tree.body
        kept = [one for node in body for one in (node.orelse if is_guard(node) else [node])]
        if name != self._script:
            return kept
        plain = (one for one in kept if isinstance(one, ast.FunctionDef) and not one.decorator_list)
        unnamed = {function.name: function for function in plain}
        kept = [node for node in kept if node not in unnamed.values()]
        names = {function.__qualname__ for function in self._functions}
        names |= _names_in(kept)
        while newly := [unnamed.pop(one) for one in names & unnamed.keys()]:
            kept += newly
            names |= _names_in(newly)
        return kept


def file_of(module: str) -> str | None:
    """Unless it is Python's or Overhand's, which every worker has."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top in OUR_PACKAGES or top in ("__main__", ""):
        return None
    file = locate(module)[0]
    return file if isinstance(file, str) else None


def _names_in(statements: Iterable[ast.stmt]) -> set[str]:
    return {node.id for node in _all_within(statements) if isinstance(node, ast.Name)}


def _all_within(statements: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    waiting: list[ast.AST] = list(statements)
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)


def _always_imported_by(function: FunctionType) -> list[str]:
    """Not those under an `if` or a `try`, which it may do without."""
    if not imports_in(function.__code__):
        return []
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body
        names = imports_among(ast.iter_child_nodes(definition))
        return [resolve_name(name, function.__globals__.get("__package__")) for name in names]
    except (OSError, SyntaxError, ValueError, ImportError):  # Its source is not to be had.
        return []
