"""The pipelines that `overhand run` takes: a script, a function of datasets, or a dataset."""

import argparse
import ast
import dataclasses
import inspect
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import overhand
from overhand._dataset import actions
from overhand._dataset.dataset import Dataset
from overhand._submit.compiler.call import Call
from overhand._submit.compiler.recipe import parents_first
from overhand._submit.submission import Submission
from overhand_core.annotations import annotations_of
from overhand_core.api.job import Job
from overhand_core.errors import Error, UsageError, short
from overhand_core.formats.base import Format
from overhand_core.settings import SETTINGS

from . import loading

Pipeline = Dataset[Any] | Callable[..., Any]

FORMATS: dict[str, Callable[[], Format]] = {
    "text": overhand.Text,
    "csv": overhand.Csv,
    "jsonl": overhand.JsonLines,
    "parquet": overhand.Parquet,
    "records": overhand.Records,
}
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def is_script(target: str) -> bool:
    """Whether the file does something when it is run, and is more than a job with a main part."""
    try:
        tree = ast.parse(Path(target).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False  # Importing it will say what is wrong.
    bases = (base for node in tree.body if isinstance(node, ast.ClassDef) for base in node.bases)
    has_job = any(ast.unparse(base).endswith("Job") for base in bases)
    return any(map(_acts, tree.body)) and (not has_job or _calls(tree, "read", "from_items"))


def _acts(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return _calls(statement, "write", "write_all")
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not (is_docstring or isinstance(statement, _DEFINITIONS))


def _calls(tree: ast.AST, *names: str) -> bool:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    given = (call for call in calls if call.args or call.keywords)  # unlike a file's read()
    return any(ast.unparse(call.func).rpartition(".")[2] in names for call in given)


def run_script(options: argparse.Namespace) -> NoReturn:
    """Python takes this process's place, so that the script runs exactly as it would by itself."""
    flags = {"-p": options.parameters, "--reducers": options.reducers is not None}
    for name in ("overwrite", "format", "detach", "json", "explain"):
        flags[f"--{name}"] = getattr(options, name)
    if flag := next(filter(flags.get, flags), None):
        raise UsageError(
            f"{options.job} is a script, which decides for itself what {flag} would. Its own "
            f"options go after --. To use {flag}, name a function or a dataset in it: "
            f"{options.job}:NAME."
        )
    os.execv(sys.executable, [sys.executable, "--", options.job, *options.input])


def find(module: types.ModuleType, filename: str, name: str, has_input: bool) -> Pipeline | None:
    """The file's pipeline, or None if a job is meant. Beside jobs, a pipeline has to be named."""
    defined: dict[str, Any] = vars(module)
    if name:
        is_pipeline = isinstance(defined.get(name), Dataset | types.FunctionType)
        return defined[name] if is_pipeline else None
    if loading.jobs_in(module):
        return None
    names = _functions(module) if has_input else _last_datasets(module)
    names = names or _last_datasets(module) or _functions(module)
    if len(names) > 1:
        raise UsageError(
            f"{filename} has several things that could be its pipeline: {', '.join(names)}. "
            f"Name one, as in {filename}:{names[-1]}."
        )
    return defined[names[0]] if names else None


def _functions(module: types.ModuleType) -> list[str]:
    names = []
    for name, value in vars(module).items():
        if not inspect.isfunction(value) or value.__module__ != module.__name__:
            continue
        if name == "pipeline" or (name[0] != "_" and "Dataset" in str(annotations_of(value))):
            names.append(name)
    return names


def _last_datasets(module: types.ModuleType) -> list[str]:
    """The names of the module's datasets from which no other dataset is made."""
    nodes = {
        name: value._node for name, value in vars(module).items() if isinstance(value, Dataset)
    }
    used = {parent for node in parents_first(list(nodes.values())) for parent in node.parents}
    return [name for name, node in nodes.items() if node not in used]


def prepared(pipeline: Pipeline, options: argparse.Namespace) -> Submission:
    if isinstance(pipeline, Dataset):
        if options.input:
            raise UsageError(
                f"The dataset in {options.job} names its own input. Leave out {options.input[0]}, "
                "or write a function that takes a dataset and returns one."
            )
        dataset = pipeline
        _, settings = _parameters(options, {}, {})
    else:
        dataset, settings = _built(pipeline, options)
    settings |= settings_in(options)
    name = dataset._settings.get("name", os.path.basename(options.job))
    dataset = dataset.with_settings(name=name, **settings)
    if options.output is None:
        action = actions.Action(Call("iterate()", ""), dataset._node, dataset._settings)
        return actions.prepare(action)
    output_format = FORMATS[options.format]() if options.format else None
    write = dataset.write(options.output, output_format, overwrite=options.overwrite, lazy=True)
    call = Call(write.action.call.label, "the command line")
    return actions.prepare(dataclasses.replace(write.action, call=call))


def settings_in(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given by options of their own, rather than by -p."""
    given = {name: getattr(options, name, None) for name in ("reducers", "reuse", "resume")}
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


def _built(
    function: Callable[..., Any], options: argparse.Namespace
) -> tuple[Dataset[Any], dict[str, Any]]:
    """Call the function. Each parameter without a value gets one input; a lone one gets all."""
    name, named = function.__name__, loading.named_parameters(function)
    hints = loading.hints_of(function)
    values, settings = _parameters(options, named, hints)
    wanted = [
        key
        for key, parameter in named.items()
        if parameter.default is parameter.empty and key not in values
    ]
    for parameter in wanted:
        is_plain = parameter in hints and "Dataset" not in str(hints[parameter])
        if is_plain or named[parameter].kind is named[parameter].KEYWORD_ONLY:
            raise UsageError(f"{name} needs a value for {parameter}: add -p {parameter}=VALUE.")
    inputs = [options.input] if len(wanted) == 1 and len(options.input) > 1 else options.input
    if len(inputs) != len(wanted):
        raise UsageError(
            f"{name} takes an INPUT for each of its parameters without a value "
            f"({', '.join(wanted) or 'it has none'}), and was given {len(inputs)}. "
            "Set any that is not a dataset with -p NAME=VALUE."
        )
    datasets = map(overhand.read, inputs)
    with loading.users_code(f"{name} failed.", passing=(Error,)):
        made = function(**values, **dict(zip(wanted, datasets, strict=True)))
    if not isinstance(made, Dataset):
        raise UsageError(f"{name} must return the dataset to write, not {short(made)}.")
    return made, settings


def _parameters(
    options: argparse.Namespace, named: dict[str, inspect.Parameter], hints: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What -p gives the function, and the settings that it gives."""
    values, settings = {}, {}
    for assignment in options.parameters:
        name, text = loading.split_assignment(assignment)
        if name in named:
            default = loading.default_of(named[name])
            values[name] = loading.convert(name, text, hints.get(name, loading.type_of(default)))
        elif name in SETTINGS:
            settings[name] = loading.convert(name, text, loading.hints_of(Job)[name])
        else:
            own = ", ".join(named) or "none"
            raise UsageError(f"{options.job} has no parameter {name}. Its parameters: {own}.")
    return values, settings
