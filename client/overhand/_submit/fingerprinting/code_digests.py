"""Digests of code and of the values that hold it, without comments, layout or line numbers."""

import ast
import functools
import inspect
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import xxhash

from overhand._submit.bundling.closure import Closure, is_users_class, is_users_function, members_of
from overhand._submit.bundling.excerpting import excerpt_of
from overhand._submit.bundling.source_file import is_remark
from overhand._submit.bundling.sources import is_package
from overhand_core.code.value_digests import ValueDigest
from overhand_core.names import names_in

_MOST_TEXTS = 1000  # A longer collection is data, and no list of paths.
_LONGEST_TEXT = 5000
_LARGEST_PLAN = 100_000
_FILE_NAME = re.compile(rb"[\w/*][\w./*=-]{0,999}\.[a-z]\w{1,10}")


def digest(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(facts).encode())


class Digests:
    """Of the parts of closures. Each value is gone through once, however many stages hold it."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[object, str, set[str]]] = {}
        self.texts: set[str] = set()  # in the values that the latest closure holds

    def of_closure(self, closure: Closure, values: dict[str, object]) -> dict[str, str]:
        """By what the user calls each part. `values` are those that the closure started from."""
        facts = defaultdict[str, list[object]](list)
        self.texts = set(closure.names.texts)
        for title, place, value in (*_values_in(closure), *((t, "", v) for t, v in values.items())):
            facts[title].append((place, self._of_value(value, closure)))
        in_order = sorted(closure.statements, key=lambda node: (node.lineno, node.col_offset))
        for statement in in_order:
            title = closure.code.title(closure.statements[statement])
            facts[title].append(_digest_of_tree(statement, _reads_docstrings(closure)))
        return {title: digest(parts) for title, parts in facts.items()}

    def _of_value(self, value: object, closure: Closure) -> str:
        key = id(value), _reads_docstrings(closure), *closure.job_classes
        if key not in self._known:
            walk = _DigestWithCode(closure)
            try:
                self._known[key] = value, walk.of(value), walk.texts
            except RecursionError:
                return secrets.token_hex()  # What cannot be compared is never the same.
        _, found, texts = self._known[key]
        self.texts |= texts
        return found


def _values_in(closure: Closure) -> Iterator[tuple[str, object, object]]:
    """Each with its title, and with what tells it from others that have that title.

    A module's name is only in titles, so a script that another one imports places keys as it did.
    """
    code = closure.code
    for module, name in sorted(closure.globals):
        value = code.globals_of(module)[name]
        if isinstance(value, type) and value in closure.job_classes and value.__name__ == name:
            continue  # Its members count one by one, so that a subclass can take its place.
        if inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value):
            yield code.title(module) or f"the definition of {name}", name, value
        else:
            yield f"the global {name}", name, value
    for (job, name), members in sorted(closure.members.items()):
        for member in members:
            kind = "method" if inspect.isroutine(member) else "parameter"
            yield f"the {kind} {name}", job, member


def _reads_docstrings(closure: Closure) -> bool:
    return any(name in closure.names for name in ("__doc__", "getdoc", "getsource"))


class _DigestWithCode(ValueDigest):
    """The globals that a function reads are left to the closure, which lists them separately."""

    def __init__(self, closure: Closure) -> None:
        super().__init__()
        self._closure = closure
        self.texts: set[str] = set()

    def shows_all(self, value: object) -> bool:
        return True

    def add_scalars(self, values: list[Any] | tuple[Any, ...]) -> None:
        super().add_scalars(values)
        for value in values if len(values) <= _MOST_TEXTS else ():
            if len(self.texts) >= _MOST_TEXTS * 5:
                break
            if type(value) is str and len(value) < _LONGEST_TEXT:
                self.texts.add(value)
            elif type(value) is bytes and len(value) < _LARGEST_PLAN:
                # A lazy frame's plan has each path after its length, which may look like a letter.
                for name in map(bytes.decode, _FILE_NAME.findall(value)):
                    self.texts |= {name, name[1:]}

    def add_function(self, function: FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        home = self._closure.code.name_of(str(space.get("__name__")))
        if not is_users_function(function):
            self.add_all("library's", (home, code.co_qualname, function.__closure__))
            self.add(vars(function).get("registry"))  # of a `singledispatch` function
            return
        self.write("function", _digest_of_code(code))
        if _reads_docstrings(self._closure):
            self.add(function.__doc__)
        parts = function.__defaults__, function.__kwdefaults__, function.__closure__
        self.add_all("state", (*parts, vars(function)))
        if space is not self._closure.code.globals_of(home):
            read = sorted(names_in(code).globals & space.keys())
            self.add_mapping({name: space[name] for name in read})

    def add_class(self, cls: type) -> None:
        self.write("class", self._closure.code.name_of(str(cls.__module__)), cls.__qualname__)
        if not is_users_class(cls):
            return
        self.add_all("bases", (type(cls), *cls.__bases__))
        # A package may put the docstrings of its subclasses to use, as in a prompt or a schema.
        has_a_packages_base = any(is_package(base.__module__) for base in cls.__mro__)
        if has_a_packages_base or _reads_docstrings(self._closure):
            self.add(cls.__doc__)
        if cls not in self._closure.job_classes:
            self.add_mapping(members_of(cls))


@functools.lru_cache(8192)
def _digest_of_tree(tree: ast.AST, with_docstrings: bool = False) -> str:
    return digest(ast.dump(tree) if with_docstrings else _shape(tree))


def _shape(node: object) -> object:
    if isinstance(node, list):
        return [_shape(part) for part in node if not is_remark(part)]
    if isinstance(node, ast.AST):
        return type(node).__name__, *(_shape(value) for _, value in ast.iter_fields(node))
    return hex(node) if type(node) is int else node  # Python refuses to print a long int.


def _digest_of_code(code: CodeType) -> str:
    """From its source if it has any, since bytecode can vary with the layout."""
    if not (excerpt := excerpt_of(code)):
        return digest(_bytecode(code))
    return digest(_digest_of_text(excerpt.text), excerpt.owner, excerpt.free, excerpt.flags)


@functools.lru_cache(8192)
def _digest_of_text(text: str) -> str:
    node = ast.parse(text).body[0]
    return digest(_shape(node.body[0] if isinstance(node, ast.If) else node))


def _bytecode(constant: object) -> object:
    if isinstance(constant, frozenset):
        return sorted(map(ascii, constant))
    if not isinstance(constant, CodeType):
        return constant
    code = constant
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars
    return counts, names, code.co_code, code.co_exceptiontable, list(map(_bytecode, code.co_consts))
