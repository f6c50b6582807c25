"""Digests of code that comments, docstrings, layout and line numbers have no part in."""

import ast
import bisect
import dis
import functools
from collections.abc import Iterator
from types import CodeType

import xxhash

from overhand._submit.bundling.excerpting import excerpt_of

_HAS_DOCSTRING = 0x4000000  # among a code object's flags, from Python 3.14
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def digest(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(facts).encode())


def is_remark(node: object) -> bool:
    """A docstring, or another statement that does nothing."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)


def docstrings_in(tree: ast.AST) -> list[str]:
    nodes = (node for node in ast.walk(tree) if isinstance(node, _DOCUMENTED))
    return [text for node in nodes if (text := ast.get_docstring(node, clean=False))]


def digest_of_tree(tree: ast.AST) -> str:
    return digest(_shape(tree))


def _shape(node: object) -> object:
    if isinstance(node, list):
        return [_shape(part) for part in node if not is_remark(part)]
    if isinstance(node, ast.Constant):
        return _constant(node.value)
    if isinstance(node, ast.AST):
        return type(node).__name__, *(_shape(value) for _, value in ast.iter_fields(node))
    return node


def digest_of_code(code: CodeType) -> str:
    """From its source if it has any, since bytecode can vary with the layout."""
    if not (excerpt := excerpt_of(code)):
        return digest_of_bytecode(code)
    return digest(_digest_of_text(excerpt.text), excerpt.owner, excerpt.free, excerpt.flags)


@functools.lru_cache(4096)
def _digest_of_text(text: str) -> str:
    node = ast.parse(text).body[0]
    return digest_of_tree(node.body[0] if isinstance(node, ast.If) else node)


@functools.lru_cache(4096)
def digest_of_bytecode(code: CodeType) -> str:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_name, code.co_varnames, code.co_freevars
    return digest(counts, names, code.co_flags & ~_HAS_DOCSTRING, list(_instructions(code)))


def _instructions(code: CodeType) -> Iterator[object]:
    bytecode = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in ("NOP", "EXTENDED_ARG")]
    place_of = functools.partial(bisect.bisect_left, [step.offset for step in steps])
    for step in steps:
        if step.opcode in dis.hasjrel:
            yield step.opname, place_of(step.argval)
        elif step.opcode in dis.hasconst:
            yield step.opname, _constant(code.co_consts[step.arg or 0])
        else:
            yield step.opname, step.argrepr or step.arg
    for entry in vars(bytecode)["exception_entries"]:
        yield *map(place_of, entry[:3]), *entry[3:]


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return digest_of_bytecode(value)
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, frozenset):
        return sorted(ascii(_constant(part)) for part in value)
    return type(value).__name__, hex(value) if isinstance(value, int) else value
