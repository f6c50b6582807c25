"""Which of the user's definitions some steps can use: the closure of the names that they spell.

It starts from values, such as a step's function, and from some hooks of a job. A function leads to
the globals that it reads. An attribute leads to whatever has that name in any module that the code
holds, and in any of the jobs. A global leads to its value, and to the statements that bind it.

That much is *direct*. `widen` adds what could matter without being spelled: the statements that do
something as their module is imported and, once any code looks things up by a computed name,
everything. So all that is left out is what the rest never spells.

Bundling, reuse, resume and the check on spelling all ask this one class.
"""

import functools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from overhand_core.annotations import with_plain_annotations
from overhand_core.api.job import HOOKS, Job
from overhand_core.names import Names, code_objects, hands_on_self, is_generated, names_in
from overhand_core.settings import SETTINGS
from overhand_core.steps.base import Step

from .source_file import Import, Statement
from .sources import is_library, is_local_module, is_package
from .statements import code_of, is_class_statement, with_effects
from .user_code import UserCode

_COMPUTING_BUILTINS = {"getattr", "hasattr", "vars", "dir", "globals", "eval", "exec", "__import__"}
_COMPUTING = {
    *("__dict__", "__getattribute__", "__globals__", "__subclasses__", "f_globals", "modules"),
    *("importlib", "inspect", "pkgutil", "pydoc", "runpy", "attrgetter", "methodcaller"),
    *("pickle", "cloudpickle", "dill", "joblib", "shelve", "read_pickle", "torch"),
}
# Libraries look these up: "{0.total}", pandas's "n > @LIMIT" and DuckDB's "select * from TABLE".
_NAME_IN_TEXT = re.compile(r"(?:[@{.:]|\b(?:from|join)\s+)([^\W\d]\w*)", re.I)
# Python and pydantic work these out from the rest of a class, some of them only when asked.
_DERIVED = re.compile(
    r"__(dict|weakref|doc|module|slotnames|firstlineno|static_attributes|signature)__"
    r"|__pydantic_(?!fields).*|_abc_impl"
)

Place = tuple[str, str]  # a module and a global's name


class Closure:
    def __init__(self, code: UserCode) -> None:
        self.code = code
        self.names = Names()  # that its functions spell
        self.attributes: set[str] = set()  # that they read, or have a library read by a text
        self.globals: set[Place] = set()  # whose values its functions may read
        self.statements: dict[Statement, str] = {}  # each with its module
        self.members: dict[tuple[int, str], list[Any]] = {}  # by the job's number and their name
        self.modules: set[str] = set()  # of all that it uses, libraries included
        self.job_classes: list[type] = []  # whose members count one by one
        self.is_open = False  # whether it finds things by computed names
        self._waiting: deque[Callable[[], None]] = deque()
        self._met: set[object] = set()
        # What to do when an attribute of that name is first spelled.
        self._on_attribute = defaultdict[str, list[Callable[[], None]]](list)
        self._jobs: list[dict[str, list[Any]]] = []
        self._is_wide = False

    def add_step(self, step: Step) -> None:
        """All that any stage may use of it."""
        self.add(step.partitioner, step.input_formats, step.output)
        if step.job:
            self.add_job(step.job, HOOKS)
        else:
            self.add(step.parameters())

    def add(self, *values: object) -> None:
        for value in values:
            self._follow(value)
        self._settle()

    def add_definitions(self, places: Iterable[Place]) -> None:
        """Such as the classes that typed input needs."""
        for module, name in places:
            self._once(self._read, self.code.name_of(module), name.partition(".")[0])
        self._settle()

    def add_job(self, job: Job, hooks: Collection[str]) -> None:
        """Its other members count once they are spelled."""
        classes = [cls for cls in type(job).__mro__ if cls not in Job.__mro__]
        members = defaultdict[str, list[Any]](list)
        for cls in classes:
            if is_local_module(cls.__module__):
                self.job_classes.append(cls)
                self._once(self._read, self.code.name_of(cls.__module__), cls.__name__)
                for name, member in members_of(cls).items():
                    if not isinstance(member, MemberDescriptorType):  # A slot's value comes below.
                        members[name].append(member)
        state: Any = object.__getstate__(job)  # With slots, it is two dicts.
        for attributes in state if isinstance(state, tuple) else [state]:
            for name, value in (attributes or {}).items():
                members[name] = [value]
        self._jobs.append(members)
        number = len(self._jobs) - 1
        for name, values in members.items():
            take = functools.partial(self._once, self._take_member, number, name)
            if name in hooks or (name.startswith("__") and any(map(_runs_unasked, values))):
                take()
            else:
                self._when_spelled(name, take)
        libraries = [cls for cls in classes if cls not in self.job_classes]
        if any(cls.__module__ not in ("abc", "typing") for cls in libraries):
            self._follow(libraries)
            self._expose(number, engines_too=True)  # A library's methods are not looked into.
        self._settle()

    def add_assigners(self) -> None:
        """The jobs' other methods that assign something which the closure reads."""
        for number, members in enumerate(self._jobs):
            for name, values in members.items():
                for method in values if not name.startswith("__") else ():
                    if not isinstance(method, FunctionType):
                        continue
                    names = names_in(method.__code__)
                    assigned = names.assigned_attributes | names.assigned_globals
                    if any(variable in self.names for variable in assigned):
                        self._once(self._take_member, number, name)
        self._settle()

    def widen(self, imported: Iterable[str] = ()) -> None:
        """`imported` are more modules that the process will import."""
        self._is_wide = True
        self.modules.update(imported)
        for module in list(self.modules):
            self._once(self._run_import, module)
        self._settle()
        if self.is_open:
            self._take_everything()

    def _take_everything(self) -> None:
        size = 0
        while size < len(self._met):  # A value may lead to a module that no import names.
            size = len(self._met)
            for number in range(len(self._jobs)):
                self._expose(number, engines_too=True)
            for module in self.code.with_imports(self.modules):
                self._once(self._read_all, module)
            self._settle()

    def _once(self, action: Callable[..., None], *arguments: Any) -> None:
        if (key := (action.__name__, *arguments)) not in self._met:
            self._met.add(key)
            self._waiting.append(functools.partial(action, *arguments))

    def _settle(self) -> None:
        while self._waiting:
            self._waiting.popleft()()

    def _when_spelled(self, attribute: str, action: Callable[[], None]) -> None:
        if attribute in self.attributes:
            action()
        else:
            self._on_attribute[attribute].append(action)

    def _follow(self, value: object) -> None:
        for definition in self.code.definitions_in(value):
            if isinstance(definition, ModuleType):
                self._once(self._hold, self.code.name_of(definition.__name__))
            else:
                self._once(self._take_definition, definition)

    def _take_definition(self, definition: Any) -> None:
        home, name = str(definition.__module__), definition.__qualname__.partition(".")[0]
        self._once(self._use, self.code.name_of(home))
        if not is_local_module(home):
            self.is_open |= name in _COMPUTING or name in _COMPUTING_BUILTINS
        elif "<" not in definition.__qualname__:
            self._once(self._read, self.code.name_of(home), name)
        if isinstance(definition, FunctionType):
            self._take_function(definition)
        elif is_users_class(definition) and definition not in self.job_classes:
            self._follow((type(definition), definition.__bases__, members_of(definition)))

    def _take_function(self, function: FunctionType) -> None:
        space = function.__globals__
        home = self.code.name_of(str(space.get("__name__")))
        if not is_users_function(function):
            self._follow(function.__closure__)  # A library's decorator may hold the user's code.
            return
        self._follow((function.__defaults__, function.__kwdefaults__, function.__closure__))
        self._follow(vars(function))
        if is_generated(function.__code__):
            return
        names = names_in(function.__code__)
        if space is self.code.globals_of(home):
            self._take_names(names, home, self._read)
        else:
            self._take_names(names, home, self._keep_statements)
            self._follow([space[name] for name in names.globals & space.keys()])

    def _take_names(self, names: Names, module: str, reach: Callable[[str, str], None]) -> None:
        """`reach` is what to do with each global."""
        self.names.update(names)
        in_texts = {word for text in names.texts for word in _NAME_IN_TEXT.findall(text)}
        for name in names.globals | in_texts:
            self._once(reach, module, name)
        for word in {word for text in names.texts for word in re.findall(r"\w+", text)}:
            self._once(self._keep_statements, module, word)  # It may be in an annotation.
        source = self.code.source(module)
        imports = source.resolved(module, map(Import, names.imports)) if source else names.imports
        for imported in imports:
            self._once(self._hold, self.code.name_of(imported.removesuffix(".*")))
            self.is_open |= imported.endswith("*") and not is_package(imported)
        for attribute in (names.attributes | in_texts) - self.attributes:
            self.attributes.add(attribute)
            self._waiting += self._on_attribute.pop(attribute, ())
        self.is_open |= bool(names.globals & _COMPUTING_BUILTINS or names.attributes & _COMPUTING)

    def _take_member(self, job: int, name: str) -> None:
        self.members[job, name] = self._jobs[job][name]
        for member in self._jobs[job][name]:
            self._follow(member)
            if isinstance(member, staticmethod) or not hasattr(member, "__get__"):
                continue
            methods = (
                found for found in self.code.definitions_in(member) if type(found) is FunctionType
            )
            if any(hands_on_self(method.__code__) for method in methods):
                self._expose(job, engines_too=False)

    def _expose(self, job: int, engines_too: bool) -> None:
        """The job is in the hands of other code, which may ask it for anything."""
        for name in self._jobs[job].keys() - {"reuse", "resume"}:
            if engines_too or not (name in HOOKS or name in SETTINGS):
                self._once(self._take_member, job, name)

    def _use(self, module: str) -> None:
        self.modules.add(module)
        if parent := module.rpartition(".")[0]:
            self._once(self._use, parent)
        if self._is_wide:
            self._once(self._run_import, module)

    def _hold(self, module: str) -> None:
        """The code has the module itself, and may ask it for any attribute that it spells."""
        self._once(self._use, module)
        self.is_open |= module.lstrip("_") in _COMPUTING
        if parent := module.rpartition(".")[0]:
            self._once(self._hold, parent)
        for name in self._names_of(module):
            self._when_spelled(name, functools.partial(self._once, self._read, module, name))

    def _names_of(self, module: str) -> set[str]:
        """None if it is a library's. The client may not have imported one of the user's."""
        source = self.code.source(module)
        return source.bindings.keys() | self.code.globals_of(module).keys() if source else set()

    def _read(self, module: str, name: str) -> None:
        self._once(self._use, module)
        self._once(self._keep_statements, module, name)
        space = self.code.globals_of(module)
        is_users = self.code.source(module) or self.code.is_script(module)
        if is_users and name in space and not name.startswith("__"):
            self.globals.add((module, name))
            self._follow(space[name])

    def _read_all(self, module: str) -> None:
        names = self._names_of(module)
        if self.code.script and self.code.is_script(module):
            names -= self.code.script.source.missing_names  # Only the driver has these.
        for name in names:
            self._once(self._read, module, name)

    def _keep_statements(self, module: str, name: str) -> None:
        source = self.code.source(module)
        for statement in source.bindings.get(name, ()) if source else ():
            value = self.code.globals_of(module).get(name)
            is_a_job = isinstance(value, type) and value in self.job_classes
            if not (is_a_job and is_class_statement(statement)):
                self._once(self._keep, statement, module)

    def _run_import(self, module: str) -> None:
        if not (source := self.code.source(module)):
            return
        for statement in source.statements:
            for part in with_effects(statement, self.code.globals_of(module)):
                self._once(self._keep, part, module)
        for imported in source.modules_on_import(module):
            if self.code.source(imported):
                self._once(self._use, imported)

    def _keep(self, statement: Statement, module: str) -> None:
        """What a statement reads on import is made anew there, so those values do not count."""
        self.statements[statement] = module
        code = code_of(statement)
        self._take_names(names_in(code), module, self._keep_statements)
        for inner in code_objects(code):
            for name in names_in(inner).globals:
                self._once(self._read, module, name)


def members_of(cls: type) -> dict[str, Any]:
    attributes = with_plain_annotations(cls, vars(cls))
    if not attributes.get("__annotations__"):  # Asking a class for them gives it empty ones.
        attributes.pop("__annotations__", None)
    return {name: value for name, value in attributes.items() if not _DERIVED.fullmatch(name)}


def is_users_class(definition: object) -> bool:
    return isinstance(definition, type) and not is_library(definition.__module__)


def is_users_function(function: FunctionType) -> bool:
    return not is_library(str(function.__globals__.get("__name__")))


def _runs_unasked(member: object) -> bool:
    """Of a job's special methods. What `__init__` did is in the job's attributes."""
    if not isinstance(member, FunctionType) or not is_users_function(member):
        return False
    is_the_clients = member.__name__ in ("__init__", "__post_init__")
    return not is_the_clients and not is_generated(member.__code__)
