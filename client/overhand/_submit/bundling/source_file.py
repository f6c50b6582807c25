"""One of the user's files of code, and what its syntax says: its statements, names and imports."""

import ast
import contextlib
import copy
import functools
import importlib.util
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeGuard

from overhand_core.names import code_objects

Statement = ast.stmt

_READS_FILES = re.compile(r"\b(__file__|__path__|resources|pkgutil|pkg_resources)\b")
_GUARDS = {"__name__ == '__main__'", "'__main__' == __name__"}


class Import(NamedTuple):
    module: str  # A relative one starts with dots.
    member: str = ""  # in `from module import member`
    alias: str = ""  # the name that it binds


class SourceFile:
    """The *guard* is `if __name__ == "__main__":`. Workers import a file, and so never run that."""

    def __init__(self, filename: str, data: bytes) -> None:
        self.filename, self.text = filename, importlib.util.decode_source(data)
        self.is_package = os.path.basename(filename) == "__init__.py"
        self.reads_files = bool(_READS_FILES.search(self.text))
        self._tree = ast.parse(self.text, filename)
        code = compile(self._tree, filename, "exec", dont_inherit=True)
        self.functions = tuple(code_objects(code))
        self._guards = list(filter(_is_guard, self._tree.body))
        nodes = list(ast.walk(self._tree))
        self.imports = imports_among(nodes)  # even those inside functions and under the guard
        guarded = {name for guard in self._guards for name in _names_bound(guard)}
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self.late_names = guarded | declared  # that importing it may not set as running it does
        self.missing_names = guarded - declared - self.bindings.keys()  # that only running it sets

    @functools.cached_property
    def statements(self) -> list[Statement]:
        """Those that importing it runs. An import of several names is split into one for each."""
        statements: list[Statement] = []
        for node in self._tree.body:
            if _is_guard(node):
                statements += node.orelse
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    single = copy.copy(node)
                    single.names = [alias]
                    # Fingerprints put statements in order by their places, so no two may share one.
                    single.lineno, single.col_offset = alias.lineno, alias.col_offset
                    statements.append(single)
            elif not is_remark(node):
                statements.append(node)
        return statements

    @functools.cached_property
    def bindings(self) -> dict[str, list[Statement]]:
        """For each global that importing it sets, the statements that do so."""
        bindings = defaultdict(list)
        for statement in self.statements:
            for name in _names_bound(statement):
                bindings[name].append(statement)
        return dict(bindings)

    def is_guarded(self, line: int) -> bool:
        return any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in self._guards)

    def modules_named(self, name: str) -> Iterator[str]:
        """By all its imports. Here and below, `name` is this module's own."""
        return self.resolved(name, self.imports)

    def modules_on_import(self, name: str) -> Iterator[str]:
        """Those without which it cannot be imported."""
        return self.resolved(name, imports_among(self.statements))

    @functools.cached_property
    def unguarded_imports(self) -> list[Import]:
        """Those that a worker may come to run."""
        nodes: list[ast.AST] = list(self.statements)
        for node in nodes:
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
                nodes += node.orelse
            else:
                nodes += ast.iter_child_nodes(node)
        return imports_among(nodes)

    def resolved(self, name: str, imports: Iterable[Import]) -> Iterator[str]:
        """The full names that they mean, if this module is called `name`. A member may be one."""
        package = name if self.is_package else name.rpartition(".")[0]
        for module, member, _ in imports:
            with contextlib.suppress(ImportError):
                full_name = importlib.util.resolve_name(module, package)
                yield full_name
                if member:
                    yield f"{full_name}.{member}"


def imports_among(nodes: Iterable[ast.AST]) -> list[Import]:
    imports: list[Import] = []
    for node in nodes:
        match node:
            case ast.Import(names):
                imports += (Import(alias.name, "", *_names_bound(alias)) for alias in names)
            case ast.ImportFrom(module, names, level):
                home = "." * level + (module or "")
                imports += (Import(home, alias.name, *_names_bound(alias)) for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                imports.append(Import(name))
    return imports


def read_source(filename: str) -> SourceFile | None:
    try:
        return parsed(filename, Path(filename).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


parsed = functools.lru_cache(512)(SourceFile)


def is_remark(node: object) -> bool:
    """A docstring, or another statement that does nothing."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)


def _is_guard(node: Statement) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _GUARDS


def _names_bound(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_bound(child)
