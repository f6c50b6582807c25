"""Building a bundle: the steps, the modules that they lead to, and those modules' globals."""

import copy
import inspect
import os
import sys
from collections.abc import Collection, Sequence

from overhand._submit.requirements import without_block
from overhand_core import limits
from overhand_core.code.bundle import PYTHON, Bundle, Module
from overhand_core.errors import UsageError
from overhand_core.sizes import format_size
from overhand_core.steps.base import Step

from .closure import Place
from .data import package_data
from .imports import Imports
from .pickling import CodePickler
from .refusals import refusal
from .source_file import SourceFile
from .state import ProgramState
from .user_code import UserCode

Sources = dict[str, SourceFile]


def build_bundle(
    steps: Sequence[Step], definitions: Collection[Place], code: UserCode
) -> tuple[Bundle, Imports]:
    """`definitions` are the module and name of each class that the input needs."""
    pickler, state = CodePickler(code.script), ProgramState(steps, definitions, code)
    try:
        pickled = tuple(_pickle_step(step, pickler) for step in steps)
        for home, name in definitions:
            if sys.modules.get(home) is sys.modules["__main__"]:
                pickler.share(getattr(sys.modules[home], name.partition(".")[0], None))
            else:
                pickler.modules.add(home)
        pickled_state = _pickle_state(state, pickler, code)
    except UsageError:
        raise
    except Exception as error:
        raise _refusal(steps, code, error) from None
    imports = Imports(code, pickler, {module for step in steps for module in step.modules})
    modules = {
        name: Module(
            source.filename, without_block(source.text), source.is_package, source.reads_files
        )
        for name, source in imports.sources.items()
    }
    edited = sorted(code.edited & modules.keys())
    if edited and steps[0].job is None:
        raise UsageError(
            f"{modules[edited[0]].filename} has been edited since it was imported, so the workers "
            "would run other code than this program does. Reload it with importlib.reload, or "
            "start the program again."
        )
    bundle = Bundle(
        pickled,
        pickled_state,
        modules,
        main=next(filter(code.is_script, modules), ""),
        python=PYTHON if pickler.needs_same_python else "",
        listings={name: without_block(text) for name, text in pickler.listings.items()},
        arguments=tuple(map(os.fsencode, sys.argv)),
        data=package_data(modules),
        unsent=tuple(state.unsent),
        buffers=tuple(pickler.buffers),
    )
    if (size := len(bundle.to_bytes())) > limits.BUNDLE_BYTES:
        raise UsageError(
            f"The job's code, parameters and globals come to {format_size(size)}; the limit is "
            f"{format_size(limits.BUNDLE_BYTES)}. Pass large data as a side file or as input."
        )
    return bundle, imports


def _pickle_step(step: Step, pickler: CodePickler) -> bytes:
    if step.job is None:
        return pickler.dumps_sharing_code(step)
    job = copy.copy(step.job)
    for name, value in vars(step.job).items():
        is_the_classes = inspect.getattr_static(type(job), name, None) is value
        if is_the_classes and not isinstance(value, None | int | float | str | bytes):
            vars(job)[name] = pickler.share(value)
    return pickler.dumps_sharing_code(step.replace(job=job))


def _pickle_state(state: ProgramState, pickler: CodePickler, code: UserCode) -> bytes:
    """What is pickled may lead to more modules, which have globals of their own."""
    while True:
        before = _modules_with_state(pickler, code)
        pickled = pickler.dumps_state(state.variables_of(*before))
        if _modules_with_state(pickler, code) == before:
            return pickled


def _modules_with_state(pickler: CodePickler, code: UserCode) -> tuple[Sources, Sources]:
    """Those that a worker may import, and those that it is likely to.

    Code that goes by value has its globals with it, so its own module need not be imported.
    """
    possible = code.with_imports(pickler.homes) - pickler.homes | code.with_imports(pickler.modules)
    likely = code.following(pickler.modules | pickler.homes, SourceFile.modules_named)
    return code.sources_of(possible), code.sources_of(likely)


def _refusal(steps: Sequence[Step], code: UserCode, error: Exception) -> UsageError:
    if found := refusal(steps, CodePickler(code.script).dumps):
        return found
    names = " > ".join(step.label for step in steps if step.job is not None)
    advice = " Open files, locks and connections in setup(), not in __init__ or as globals."
    return UsageError(
        f"{names or 'The pipeline'} cannot be sent to the workers: {error}."
        + (advice if names else "")
    )
