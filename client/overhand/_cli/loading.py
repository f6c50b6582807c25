"""Loading a file, finding the job in it, and giving it the parameters from the command line."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from overhand._submit import requirements
from overhand._submit.bundling.sources import name_for_script
from overhand._submit.chains import Chain
from overhand._submit.submission import Submission, prepare
from overhand_core.annotations import signature_of
from overhand_core.api.job import HELPERS, HOOKS, Job
from overhand_core.code import bundle
from overhand_core.errors import Error, UsageError
from overhand_core.settings import SETTINGS
from overhand_core.task.failure import explain

from .arguments import Options, settings_in

_UNIONS = (types.UnionType, typing.Union)
_WORDS_FOR_BOOLS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class JobFile(NamedTuple):
    """FILE[:NAME] from the command line, imported."""

    module: types.ModuleType
    filename: str
    name: str  # empty if none was given


def load_file(target: str) -> JobFile:
    filename, _, name = target.rpartition(":")
    if not filename or not name.isidentifier():
        filename, name = target, ""
    if not Path(filename).is_file():
        raise UsageError(f"The job file {filename} does not exist.")
    requirements.note_file_run(os.path.abspath(filename))
    with users_code(f"{filename} cannot be imported."), bundle.importing():
        return JobFile(_import(Path(filename).resolve()), filename, name)


def prepared_job(file: JobFile, options: Options) -> Submission:
    job = _choose(*file)
    if isinstance(job, Chain):
        settings = _assign_to_chain(job, options.parameters)
    else:
        job, settings = _instantiate(job, options.parameters)
    if not options.input:
        raise UsageError("A job needs an INPUT: name files, folders or globs.")
    settings |= settings_in(options)
    return prepare(job, options.input, options.output, options.overwrite, settings)


def _assign_to_chain(chain: Chain, assignments: list[str]) -> dict[str, Any]:
    """Give each value to every job that has a parameter of that name. Return the settings."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        errors = []
        for step in chain.jobs:
            try:
                settings |= _instantiate(step, [assignment])[1]
            except UsageError as error:
                errors.append(error)
        if len(errors) == len(chain.jobs):
            raise errors[0]
    return settings


@contextlib.contextmanager
def users_code(
    problem: str, kind: type[Error] = UsageError, passing: tuple[type[Error], ...] = ()
) -> Iterator[None]:
    """Tell an error in the user's code as a cluster would, unless it is one of those `passing`."""
    try:
        yield
    except passing:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{problem}\n\n{explain(error)}") from None


def _import(path: Path) -> types.ModuleType:
    """Import a file as Python would: beside its siblings, and within any package it is in."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    name = name_for_script(str(path))
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def jobs_in(module: types.ModuleType) -> dict[str, type[Job] | Job | Chain]:
    return {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, Job | Chain) or (isinstance(value, type) and Job in value.__mro__[1:])
    }


def _choose(module: types.ModuleType, filename: str, name: str) -> type[Job] | Job | Chain:
    jobs = jobs_in(module)
    if name in jobs:
        return jobs[name]
    own = [
        key
        for key, job in jobs.items()
        if isinstance(job, type) and job.__module__ == module.__name__
    ]
    chains = [key for key, job in jobs.items() if isinstance(job, Chain)]
    # A file with one chain is about that chain, and its classes are the steps.
    candidates = chains or own or list(jobs)
    if name and not jobs:
        raise UsageError(f"{filename} has no job, function or dataset called {name}.")
    if not candidates:
        raise UsageError(
            f"{filename} has no class made from overhand.Job, no dataset, and no function called "
            f"pipeline. Name another function as {filename}:NAME, or run a script without -o."
        )
    if name:
        raise UsageError(f"{filename} has no job called {name}. It has: {', '.join(jobs)}.")
    if len(candidates) > 1:
        raise UsageError(
            f"{filename} has several jobs: {', '.join(candidates)}. "
            f"Name one, as in {filename}:{candidates[0]}."
        )
    return jobs[candidates[0]]


def _instantiate(chosen: type[Job] | Job, assignments: list[str]) -> tuple[Job, dict[str, Any]]:
    kind = chosen if isinstance(chosen, type) else type(chosen)
    parameters = named_parameters(kind) if chosen is kind else {}
    hints = hints_of(kind) | hints_of(kind.__init__)
    members = dict.fromkeys(hints) | {
        name: value
        for name, value in inspect.getmembers_static(chosen)
        if not callable(value) and not hasattr(value, "__get__")
    }
    attributes = {
        name: value
        for name, value in members.items()
        if name[0] != "_" and name not in ("return", *HOOKS, *HELPERS)
    }
    arguments, values = assigned(kind.__name__, assignments, parameters, attributes, hints)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise UsageError(f"{kind.__name__} needs a value for {name}: add -p {name}=VALUE.")
    settings = {name: values.pop(name) for name in SETTINGS if name in values}
    with users_code(f"{kind.__name__} cannot be made."):
        job = chosen(**arguments) if isinstance(chosen, type) else chosen
    vars(job).update(values)
    return job, settings


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that -p can set: all but *args and **kwargs."""
    return {
        name: parameter
        for name, parameter in signature_of(function).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def assigned(
    owner: str,
    assignments: list[str],
    parameters: dict[str, inspect.Parameter],
    attributes: dict[str, Any],
    hints: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that -p gives to `parameters`, and those that it gives to `attributes`.

    Each is converted to the type of its hint, or else to the type of its default.
    """
    defaults = attributes | {name: parameter.default for name, parameter in parameters.items()}
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"-p takes NAME=VALUE, not {assignment}.")
        if name not in defaults:
            own = ", ".join(name for name in defaults if name not in SETTINGS) or "none"
            raise UsageError(f"{owner} has no parameter {name}. Its parameters: {own}.")
        values[name] = _convert(name, text, hints.get(name, _type_of(defaults[name])))
    arguments = {name: values.pop(name) for name in parameters if name in values}
    return arguments, values


def _type_of(default: Any) -> Any:
    kind: Any = str if default is None or default is inspect.Parameter.empty else type(default)
    if kind in (list, tuple, set, frozenset) and len(item_types := set(map(type, default))) == 1:
        return kind[*item_types, ...] if kind is tuple else kind[*item_types]
    return kind


def hints_of(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except (NameError, TypeError):  # An annotation names something imported only for checkers.
        return typing.get_type_hints(Job) if isinstance(owner, type) else {}


def _convert(name: str, text: str, kind: Any) -> Any:
    value: Any = text
    options = typing.get_args(kind) if typing.get_origin(kind) in _UNIONS else [kind]
    containers = (list, tuple, set, frozenset, dict, Sequence)
    if name in ("input_format", "output_format", "partitioner") and text != "None":
        raise UsageError(f"-p cannot set {name}. Set it in Python, as an attribute of the job.")
    try:
        if name == "files":
            return text.split(",")
        if name == "requirements":  # A comma also joins the bounds on one version.
            return re.split(r",(?![ <>=!~]*[<>=!~])(?![^\[]*\])", text)
        if type(None) in options and text == "None":
            return None
        if bool in options:
            value = _WORDS_FOR_BOOLS.get(text.lower(), text)
        elif any((typing.get_origin(option) or option) in containers for option in options):
            if text.startswith(("[", "{")):
                value = msgspec.json.decode(text)
            else:
                value = text.split(",") if text else []
        elif kind in (int, float):
            return kind(text)
        elif kind is bytes:
            return text.encode()
        return msgspec.convert(value, kind, strict=False, dec_hook=lambda made, raw: made(raw))
    except (msgspec.MsgspecError, TypeError, ValueError):
        wanted = kind.__name__ if type(kind) is type else kind
        raise UsageError(
            f"-p {name} must be of the type {wanted}, which {text!r} is not."
        ) from None
