"""Finding the source of a function that cannot be imported, and making sure that it is its own."""

import __future__

import ast
import functools
import linecache
from collections import defaultdict
from types import CodeType

from overhand_core.code.excerpts import Excerpt, compiled
from overhand_core.names import instructions_in

from .sources import is_rewritten, is_untouched

Definition = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef
# The code of each function in a text, with where it starts, which tells apart lambdas on one line.
Columns = dict[CodeType, int | None]


def excerpt_of(code: CodeType) -> Excerpt | None:
    """None if it has no source, or if that has been edited since."""
    return _excerpt_of(code, code.co_filename, code.co_qualname)


@functools.lru_cache(4096)
def _excerpt_of(code: CodeType, filename: str, qualname: str) -> Excerpt | None:
    """Code objects can be equal although their files and names are not."""
    flags = code.co_flags & __future__.annotations.compiler_flag

    def find() -> Excerpt | None:
        return _parsed_text("".join(linecache.getlines(filename)), flags).excerpt_of(code)

    try:
        if not (excerpt := find()):
            linecache.checkcache(filename)  # The module may have been reloaded.
            excerpt = find()
        return excerpt if excerpt and compiled(excerpt) else None
    except (SyntaxError, ValueError):
        return None


class _ParsedText:
    """The text of a file, or of a notebook's cell."""

    def __init__(self, text: str, flags: int) -> None:
        self._lines, self._flags = text.split("\n"), flags
        self._tree = ast.parse(text)
        self._definitions = defaultdict[tuple[int, str], list[tuple[Definition, str]]](list)
        waiting: list[tuple[ast.AST, str]] = [(self._tree, "")]
        for node, owner in waiting:
            if isinstance(node, Definition):
                name = getattr(node, "name", "<lambda>")
                self._definitions[_first_line(node), name].append((node, owner))
            inner = node.name if isinstance(node, ast.ClassDef) else owner
            waiting += ((child, inner) for child in ast.iter_child_nodes(node))

    def excerpt_of(self, code: CodeType) -> Excerpt | None:
        candidates = self._definitions[code.co_firstlineno, code.co_name]
        if not (is_rewritten(code) and is_untouched(code.co_filename)):
            columns = self._columns if code in self._columns else self._columns_by_statement
            if code not in columns:
                return None
            if len(candidates) > 1:
                candidates = [pair for pair in candidates if pair[0].col_offset == columns[code]]
        if len(candidates) != 1:
            return None
        node, owner = candidates[0]
        text, line = self._text_of(node)
        names = code.co_name, code.co_qualname, code.co_freevars, owner
        return Excerpt(text, code.co_filename, line, *names, self._flags)

    @functools.cached_property
    def _columns(self) -> Columns:
        return self._columns_in(self._tree.body)

    @functools.cached_property
    def _columns_by_statement(self) -> Columns:
        """IPython compiles one statement at a time, which gives slightly other code."""
        each = (self._columns_in([statement]) for statement in self._tree.body)
        return {code: column for columns in each for code, column in columns.items()}

    def _columns_in(self, statements: list[ast.stmt]) -> Columns:
        flags = self._flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        top = compile(ast.Module(statements, []), "", "exec", flags, dont_inherit=True)
        return {
            step.argval: step.positions.col_offset
            for step in instructions_in(top)
            if isinstance(step.argval, CodeType) and step.positions
        }

    def _text_of(self, node: Definition) -> tuple[str, int]:
        line = _first_line(node)
        lines = self._lines[line - 1 : node.end_lineno]
        if not isinstance(node, ast.Lambda):
            text = "\n".join(lines)
            return (f"if True:\n{text}", line - 1) if node.col_offset else (text, line)
        lines[-1] = lines[-1].encode()[: node.end_col_offset].decode()  # Columns count bytes.
        lines[0] = "(".ljust(node.col_offset) + lines[0].encode()[node.col_offset :].decode()
        return "\n".join(lines) + ")", line


_parsed_text = functools.lru_cache(32)(_ParsedText)


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
