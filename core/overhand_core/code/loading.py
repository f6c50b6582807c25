"""Loading a bundle into a task's process. It takes over imports, so a process loads at most one."""

import contextlib
import importlib
import importlib.abc
import linecache
import mmap
import os
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec
from importlib.readers import FileReader
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from msgspec.structs import replace

from overhand_core.errors import SetupError
from overhand_core.packages import sites
from overhand_core.steps.base import Step

from . import bundle as bundles
from . import entropy, package_data, subprocesses
from .bundle import PYTHON, Bundle, Deferred, Module, Unsent, Variable
from .left_files import LeftFiles
from .program import Program
from .snapshot import Snapshot, has_code
from .value_digests import digest_of_value, outermost_code


def load(bundle_path: str, folder: str) -> Program:
    """`folder` is for temporary files, and has to last as long as this process."""
    subprocesses.keep_sockets_in(folder)
    return _Loader(bundle_path, folder, sites.active(), is_a_task=True).program()


class _Loader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(
        self, bundle_path: str, folder: str, sent: Sequence[str], is_a_task: bool = False
    ) -> None:
        """If this is not a task's process, it is one that a task has started."""
        # A worker's processes share the pages of its arrays. One that writes gets its own copy.
        with open(bundle_path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._bundle = bundle = Bundle.from_bytes(memoryview(mapped))
        if bundle.python not in ("", PYTHON):
            raise SetupError(bundles.other_python(bundle.python, PYTHON))
        self._variables: list[Variable] = []
        self._copied_globals: list[dict[str, Any]] = []  # of the functions that came by value
        self._program: Program | None = None
        self._is_loaded = False
        self._importing_late = threading.Lock()
        self._job_packages: set[str] = set()
        bundle.process.apply()
        is_distant = is_a_task and "/" not in bundle.shared_folders
        self._left_files = LeftFiles(bundle.shared_folders, folder) if is_distant else None
        tempfile.tempdir = folder
        sys.argv = list(map(os.fsdecode, bundle.arguments))
        for filename, source in bundle.listings.items():
            _remember_source(filename, source)
        self._unpacked = self._unpack_data(sent)
        if self._left_files:
            for stand_in in self._unpacked.values():
                self._left_files.watch(Path(stand_in))
        subprocesses.start_children_with(_Loader, bundle_path, folder, sent)
        entropy.watch(self._is_program)  # before any `from os import urandom`
        sys.meta_path.insert(0, self)
        with bundles.importing():
            self._import_everything()
        bundle.log_levels.apply()
        bundle.decimal_context.apply()
        self._bundle = replace(bundle, state=b"")  # It is as large as the globals.

    def program(self) -> Program:
        snapshot = Snapshot(self._is_program)
        snapshot.add(bundles.SHARED, self._loaded_modules())
        self._program = Program(self._copy_step, snapshot)
        self._program.left_files = self._left_files
        return self._program

    def _copy_step(self, number: int) -> Step:
        step: Step = sites.unpickler(self._bundle.steps[number]).load()
        return step

    def _is_program(self, name: str) -> bool:
        is_shipped = name == "__main__" or name in self._bundle.modules
        return is_shipped or name.partition(".")[0] in self._job_packages

    def _loaded_modules(self) -> list[ModuleType]:
        modules = sys.modules.copy()
        return [module for name, module in modules.items() if module and self._is_program(name)]

    def _import_everything(self) -> None:
        name = self._bundle.main
        main = importlib.import_module(name) if name else ModuleType("__main__")
        sys.modules["__main__"] = main
        unpickler = sites.unpickler(self._bundle.state, self._bundle.buffers)
        bundles.SHARED[:] = unpickler.load()
        variables = unpickler.load()
        # With a name to be found under, they and their instances can be pickled by name.
        vars(main).update(unpickler.load())
        loaded: Collection[Any] = unpickler.memo.copy().values()
        functions = (obj for obj in loaded if type(obj) is FunctionType)
        spaces = {id(function.__globals__): function.__globals__ for function in functions}
        self._copied_globals = list(spaces.values())
        for step in self._bundle.steps:
            homes = bundles.homes_of(sites.unpickler(step).load().job)
            installed = homes - self._bundle.modules.keys() - {"__main__"}
            self._job_packages.update(home.partition(".")[0] for home in installed)
        # Last, because modules change each other's variables as they are imported.
        self._variables = variables
        imported = [sys.modules[name] for name in self._bundle.modules if name in sys.modules]
        for module in imported:
            self._set_variables(module)
        for module in imported:
            self._check_unsent(module)
        self._is_loaded = True

    def _unpack_data(self, sent: Sequence[str]) -> dict[str, str]:
        """For each package folder that is only on the client, the folder that stands in for it.

        `sent` are the sites of the job's packages, where it may be whole.
        """
        unpacked = {}
        for name, module in self._bundle.modules.items() if sent else ():
            folder = os.path.dirname(module.filename)
            for copy in (os.path.join(site, *name.split(".")) for site in sent):
                if module.is_package and os.path.isdir(copy) and not os.path.isdir(folder):
                    unpacked[folder] = copy
        for folder, files in self._bundle.data.items():
            if not os.path.isdir(folder) and folder not in unpacked:
                unpacked[folder] = os.path.join(tempfile.mkdtemp(), os.path.basename(folder))
                package_data.unpack(files, unpacked[folder])
        modules = self._bundle.modules.values()
        folders = {os.path.dirname(module.filename) for module in modules if module.reads_files}
        package_data.refuse_access_to(path for path in folders if not os.path.isdir(path))
        return unpacked

    def _path_of(self, module: Module) -> str:
        for theirs, ours in self._unpacked.items():
            if module.filename.startswith(os.path.join(theirs, "")):
                return ours + module.filename.removeprefix(theirs)
        return module.filename

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (module := self._bundle.modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=self._path_of(module), is_package=module.is_package)
        spec.has_location = True
        folder = os.path.dirname(self._path_of(module))
        if module.is_package and os.path.isdir(folder):
            spec.submodule_search_locations = [folder]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        shipped = self._bundle.modules[module.__name__]
        _remember_source(shipped.filename, shipped.source)
        with contextlib.ExitStack() as stack:
            # Only the outermost import gets the lock.
            if self._program and self._importing_late.acquire(blocking=False):
                stack.callback(self._importing_late.release)
                stack.enter_context(self._program.importing_late(self._modules_with_code))
            code = compile(shipped.source, shipped.filename, "exec", dont_inherit=True)
            exec(code, vars(module))
            if self._is_loaded:
                self._set_variables(module)
                self._check_unsent(module)

    def _modules_with_code(self) -> set[ModuleType]:
        return set(filter(has_code, self._loaded_modules()))

    def get_data(self, path: str) -> bytes:
        """For pkgutil."""
        return Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> FileReader:
        """For importlib.resources."""
        return FileReader(SimpleNamespace(path=self._path_of(self._bundle.modules[name])))  # type: ignore[arg-type]

    def _set_variables(self, module: ModuleType) -> None:
        for number, variable in enumerate(self._variables):
            if variable.module == module.__name__:
                # What cannot be set again, as a ctypes structure's fields, is as the client has it.
                with contextlib.suppress(AttributeError, TypeError, IndexError, ValueError):
                    self._set_variable(module, number)

    def _check_unsent(self, module: ModuleType) -> None:
        for unsent in self._bundle.unsent:
            if unsent.module != module.__name__:
                continue
            try:
                owner = _owner_in(module, unsent.owner)
                value = getattr(owner, unsent.name)
            except (AttributeError, TypeError, IndexError, ValueError):
                continue  # Code that needs what is not there raises an error that names it.
            digest = outermost_code(value) if unsent.is_definition else digest_of_value(value)
            if digest == unsent.digest:
                continue
            missing = _Missing(unsent)
            if unsent.is_direct:
                missing.refuse()
            setattr(owner, unsent.name, missing)

    def _set_variable(self, module: ModuleType, number: int) -> None:
        variable = self._variables[number]
        if isinstance(variable.value, Deferred):
            variable = variable._replace(value=sites.unpickler(variable.value.pickled).load())
        owner = _owner_in(module, variable.owner)
        imported = getattr(owner, variable.name, None)
        if variable.name == bundles.REGISTRATION:
            owner.register(*variable.value)
        elif _is_same_container(imported, variable.value):
            shared = bundles.SHARED
            shared[:] = [imported if obj is variable.value else obj for obj in shared]
            for space in self._copied_globals:
                if space.get(variable.name) is variable.value:
                    space[variable.name] = imported
            self._variables[number] = variable._replace(value=imported)  # The copy can go.
        elif not self._is_unpacked_path(imported):
            setattr(owner, variable.name, variable.value)

    def _is_unpacked_path(self, value: Any) -> bool:
        folders = tuple(self._unpacked.values())
        return isinstance(value, str | Path) and str(value).startswith(folders)


class _Missing:
    """Stands for a variable that is not as the client has it, and refuses to be used."""

    def __init__(self, unsent: Unsent) -> None:
        self._unsent = unsent

    def refuse(self, *arguments: object) -> NoReturn:
        name = ".".join(filter(None, self._unsent[:3]))
        raise SetupError(
            f"{name} is not what importing its module makes, and it cannot be sent as it is, "
            f"because {self._unsent.reason}. Make it in a function that has @functools.cache, or "
            "pass its data as a side file."
        )

    __getattr__ = __getitem__ = __call__ = __iter__ = __len__ = __enter__ = __exit__ = refuse


def _owner_in(module: ModuleType, path: str) -> Any:
    owner: Any = module
    for name in filter(None, path.split(".")):
        owner = owner.__closure__[int(name)] if name.isdecimal() else getattr(owner, name)
    return owner


def _is_same_container(imported: Any, shipped: Any) -> bool:
    """One that the client has not changed is left alone, since closures may hold it too."""
    if type(imported) is not type(shipped) or not isinstance(shipped, dict | list | set):
        return False
    if isinstance(shipped, defaultdict) and imported.default_factory is not shipped.default_factory:
        return False
    try:
        is_alike = imported == shipped  # It is quick, but takes 1 for 1.0 and minds no order.
    except (ValueError, TypeError):  # Arrays refuse to be true or false.
        return False
    return bool(is_alike) and digest_of_value(imported) == digest_of_value(shipped)


def _remember_source(filename: str, source: str) -> None:
    lines = [f"{line}\n" for line in source.split("\n")]
    linecache.cache[filename] = (len(source), None, lines, filename)
