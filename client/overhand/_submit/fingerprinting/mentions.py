"""The names, texts and imports in a piece of code, which say what else it may come to use."""

import dis
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from types import CodeType

from overhand_core.inspection import instructions_in


class Finds(Flag):
    """What code can get hold of without spelling its name."""

    NOTHING = 0
    ATTRIBUTES = auto()
    DEFINITIONS = auto()  # as a pickle does
    GLOBALS = auto()
    MODULES = auto()
    DOCSTRINGS = auto()


_EVERYTHING = Finds.ATTRIBUTES | Finds.DEFINITIONS | Finds.GLOBALS | Finds.MODULES
_BY_BUILTIN = {
    **dict.fromkeys(("eval", "exec", "globals"), _EVERYTHING),
    **dict.fromkeys(("getattr", "hasattr", "vars", "dir"), Finds.ATTRIBUTES),
}
_BY_ANY_NAME = {
    name: finds
    for finds, names in {
        _EVERYTHING: "__globals__ f_globals _getframe currentframe __builtins__",
        Finds.ATTRIBUTES: "__dict__ __getattribute__ getmembers getattr_static methodcaller "
        "attrgetter",
        Finds.ATTRIBUTES | Finds.MODULES: "import_module __import__ modules resolve_name locate "
        "run_module",
        Finds.DEFINITIONS: "__subclasses__ pickle cloudpickle dill joblib shelve read_pickle",
        Finds.DOCSTRINGS: "__doc__ getdoc getsource doctest",
    }.items()
    for name in names.split()
}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_PLAIN_LOADS = {"LOAD_FAST_BORROW": "LOAD_FAST", "LOAD_SMALL_INT": "LOAD_CONST"}  # of Python 3.14
_DOTTED_NAME = re.compile(r"[\w.:]{1,200}")
_GENERIC_TYPE = re.compile(r"[\w.]+(\[| \| )[\w.,|\[\] ]{1,200}")  # as in "list[Item] | None"
# As in "{0.total}", pandas's "n > @LIMIT" and DuckDB's "select * from TABLE".
_NAME_IN_TEXT = re.compile(r"(?:[@{.]|\b(?:from|join)\s+)([^\W\d]\w*)", re.I)


@dataclass
class Mentions:
    names: set[str] = field(default_factory=set)  # of globals
    attributes: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)  # globals and attributes
    texts: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # in those texts, that a library may look up
    imports: set[str] = field(default_factory=set)  # A relative one starts with dots.
    finds: Finds = Finds.NOTHING

    def add(self, other: "Mentions") -> None:
        self.names |= other.names
        self.attributes |= other.attributes
        self.assigned |= other.assigned
        self.texts |= other.texts
        self.words |= other.words
        self.imports |= other.imports
        self.finds |= other.finds

    def add_text(self, text: str) -> None:
        self.texts.add(text)
        if _GENERIC_TYPE.fullmatch(text):
            self.words.update(re.findall(r"\w+", text))
        is_a_name = _DOTTED_NAME.fullmatch(text)
        self.words.update(re.split("[.:]", text) if is_a_name else _NAME_IN_TEXT.findall(text))

    def add_name(self, name: str) -> None:
        """Of something from a library, whatever the code calls it."""
        self.finds |= _BY_ANY_NAME.get(name, Finds.NOTHING)

    def has(self, name: str) -> bool:
        return name in self.names or name in self.attributes or name in self.words


@functools.lru_cache(4096)
def mentions_in(code: CodeType) -> Mentions:
    found, steps = Mentions(), _steps_of(code)
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            found.names.add(step.argval)
            if step.argval in _BY_BUILTIN and not _spells_the_attribute(steps[at : at + 4]):
                found.finds |= _BY_BUILTIN[step.argval]
        elif step.opname in _ATTRIBUTE_LOADS:
            found.attributes.add(step.argval)
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            found.assigned.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            module = "." * steps[at - 2].argval + step.argval
            within = module + "." * bool(step.argval)
            found.imports |= {module, *(within + name for name in steps[at - 1].argval or ())}
        elif step.opname in ("LOAD_CONST", "RETURN_CONST"):
            is_docstring = [one.argval for one in steps[at + 1 : at + 2]] == ["__doc__"]
            if not (is_docstring and steps[at + 1].opname == "STORE_NAME"):
                _add_texts(found, step.argval)
    if "torch" in found.names and "load" in found.attributes:
        found.finds |= Finds.DEFINITIONS
    if "__doc__" in found.words:
        found.finds |= Finds.DOCSTRINGS
    for name in (*found.names, *found.attributes, *found.imports):
        found.add_name(name)
    return found


def lets_go_of_self(method: CodeType) -> bool:
    """Whether it does more with its first argument than to get and set attributes by name."""
    if not method.co_argcount:
        return True
    own, steps = method.co_varnames[0], _steps_of(method)
    for at, step in enumerate(steps):
        if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
            continue
        *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
        after = next(one.opname for one in steps[at + 1 :] if one.opname != "COPY")
        if own in earlier or (own == last and after not in (*_ATTRIBUTE_LOADS, "STORE_ATTR")):
            return True
    return False


def _steps_of(code: CodeType) -> list[dis.Instruction]:
    idle = ("EXTENDED_ARG", "NOP", "PUSH_NULL")
    return [step for step in instructions_in(code) if step.opname not in idle]


def _spells_the_attribute(steps: Sequence[dis.Instruction]) -> bool:
    """As `getattr(row, "name")` does, with or without a constant default."""
    kinds = [_PLAIN_LOADS.get(step.opname, step.opname) for step in steps[1:]]
    return (
        steps[0].argval in ("getattr", "hasattr")
        and kinds[:2] == ["LOAD_FAST", "LOAD_CONST"]
        and (kinds[2] in ("PRECALL", "CALL") or not isinstance(steps[3].argval, str))
        and kinds[2] in ("PRECALL", "CALL", "LOAD_CONST")
    )


def _add_texts(found: Mentions, constant: object) -> None:
    if isinstance(constant, str):
        found.add_text(constant)
    elif isinstance(constant, tuple | frozenset):
        for part in constant:
            _add_texts(found, part)
