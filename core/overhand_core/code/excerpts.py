"""A function's own lines, which any Python can compile without the rest of their file."""

import ast
from types import CodeType
from typing import Any, NamedTuple


class Excerpt(NamedTuple):
    text: str  # one def or lambda, in the columns that it has in its file
    filename: str
    line: int  # on which the text starts
    name: str
    qualname: str
    free: tuple[str, ...]  # the variables that it takes from the functions around it
    owner: str  # the class that it is in, if any, which changes the meaning of __names
    flags: int  # for imports from __future__


def compiled(excerpt: Excerpt) -> CodeType:
    """The text is put in a function that has its free variables, and that is never run."""
    statement = ast.parse("\n" * (excerpt.line - 1) + excerpt.text, excerpt.filename).body[0]
    header = f"def _scope({', '.join(excerpt.free)}): pass"
    tree = ast.parse(f"class {excerpt.owner}:\n {header}" if excerpt.owner else header)
    scope: Any = tree.body[0]
    if excerpt.owner:
        scope = scope.body[0]
    if excerpt.name.isidentifier() and excerpt.name not in excerpt.free:
        scope.body += ast.parse(f"global {excerpt.name}").body  # in case it calls itself
    definition = statement.body[0] if isinstance(statement, ast.If) else statement
    if excerpt.free and isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        # From Python 3.14, a name that is only in a local variable's annotation would not be free.
        place = int(ast.get_docstring(definition) is not None)
        definition.body.insert(place, ast.copy_location(ast.Nonlocal([*excerpt.free]), definition))
    scope.body.append(definition)
    code = compile(tree, excerpt.filename, "exec", excerpt.flags, dont_inherit=True)
    for name in filter(None, (excerpt.owner, "_scope", excerpt.name)):
        code = _last_within(code, name)
    if code.co_freevars != excerpt.free:
        raise SyntaxError(f"{excerpt.qualname} has other variables in this Python")
    return _renamed(code, code.co_qualname, excerpt.qualname)


def _last_within(code: CodeType, name: str) -> CodeType:
    """Lambdas in a function's decorators and defaults come before it."""
    last = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return last if last.co_name == name else _last_within(last, name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = (_renamed(c, old, new) if isinstance(c, CodeType) else c for c in code.co_consts)
    qualname = code.co_qualname.replace(old, new, 1)
    return code.replace(co_qualname=qualname, co_consts=tuple(constants))
