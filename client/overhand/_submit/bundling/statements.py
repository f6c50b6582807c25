"""Telling which of a module's statements do nothing but give a name a meaning.

Such a statement matters only to code that spells the name. Any other may do anything as the module
is imported, and so always matters.
"""

import ast
import builtins
import functools
from collections.abc import Mapping
from types import CodeType, ModuleType
from typing import Any

from overhand_core.origins import STANDARD

from .source_file import is_remark
from .sources import is_package

_DOING = (ast.Call, ast.NamedExpr, ast.Await, ast.comprehension)


@functools.lru_cache(8192)
def code_of(statement: ast.stmt) -> CodeType:
    return compile(ast.Module([statement], []), "", "exec", dont_inherit=True)


def is_class_statement(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ClassDef)


def with_effects(node: ast.stmt, space: Mapping[str, Any]) -> list[ast.stmt]:
    """The statement if it may do more than bind a name or, of a class, such parts of its body.

    `space` has the module's globals, if the client has imported it.
    """
    decorators = getattr(node, "decorator_list", ())
    if not all(_is_pythons_own(decorator, space) for decorator in decorators):
        return [node]
    match node:
        case ast.ClassDef() if not node.bases or _tells_nobody(space.get(node.name)):
            body = (member for member in node.body if not is_remark(member))
            return [part for member in body for part in with_effects(member, space)]
        case ast.FunctionDef() | ast.AsyncFunctionDef() if not _does_anything(node.args):
            return []
        case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()) if not _does_anything(node):
            return []
        case ast.Import([ast.alias(module)]) | ast.ImportFrom(module, [ast.alias()]):
            # A package may do anything. The statements of the user's modules speak for themselves.
            is_plain = module != "__future__" and node.names[0].name != "*"
            is_relative = getattr(node, "level", 0) > 0
            if is_plain and (is_relative or not is_package(str(module))):
                return []
    return [node]


def _does_anything(node: ast.AST) -> bool:
    if isinstance(node, ast.Lambda):
        return _does_anything(node.args)
    return isinstance(node, _DOING) or any(map(_does_anything, ast.iter_child_nodes(node)))


def _is_pythons_own(decorator: ast.expr, space: Mapping[str, Any]) -> bool:
    """Such as `dataclass` or `functools.cache`. Anybody else's may register what it is given."""
    match decorator:
        case ast.Call(function, arguments, keywords):
            is_plain = not any(map(_does_anything, (*arguments, *keywords)))
            return is_plain and _is_pythons_own(function, space)
        case ast.Name(name):
            found = space.get(name, getattr(builtins, name, None))
            return _is_standard(getattr(found, "__module__", None))
        case ast.Attribute(ast.Name(name)):
            return isinstance(space.get(name), ModuleType) and _is_standard(space[name].__name__)
    return False


def _tells_nobody(cls: object) -> bool:
    """Whether making the class has left no trace, as it would in a base class's registry."""
    if not isinstance(cls, type):
        return False
    told = [base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base)]
    return all(_is_standard(listener.__module__) for listener in (type(cls), *told))


def _is_standard(module: object) -> bool:
    return str(module).partition(".")[0] in STANDARD
