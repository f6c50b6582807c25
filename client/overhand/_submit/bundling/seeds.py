"""Making a seeded job repeat itself, and an unseeded one differ from run to run.

Tasks derive their streams from the generators' states at submit. A generator does not tell whether
it was seeded, so that is read from the program's source.
"""

import contextlib
import functools
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from overhand_core.code import random_streams
from overhand_core.code.bundle import homes_of
from overhand_core.code.origins import is_local
from overhand_core.code.reach import Reach, variables_of
from overhand_core.steps.base import Step

from .sources import is_local_module

_SEEDS_GLOBALLY = re.compile(r"(\brandom\.seed|set_seed|seed_everything|^ *seed)\((?!\))", re.M)
_NOT_CODE = re.compile(
    r""" "{3}.*?"{3} | '{3}.*?'{3} | "[^"\n]*" | '[^'\n]*' | \#[^\n]* """, re.S | re.X
)
_HAS_NO_SEED = re.compile(r"[\w.(]+\((None)?\)+|.*default_factory=[\w.]+\)")
_used: set[str] = set()


def take_seeds(steps: Sequence[Step], modules: Iterable[ModuleType]) -> dict[str, str]:
    """The state of each global generator, by library. Nothing that was seeded is disturbed.

    One that is as it was for an earlier job is left out unless the program seeds it, and the
    tasks then start from the job's id.
    """
    program = _with_homes(steps, modules)
    _advance_captured(steps, program)
    _advance_unseeded(steps, program)
    generators = random_streams.global_generators()
    with random_streams.undisturbed(generators.values()):
        seeds = {
            library: random_streams.draw(generator) for library, generator in generators.items()
        }
    new = {library: seed for library, seed in seeds.items() if seed not in _used}
    _used.update(seeds.values())
    return seeds if new == seeds or is_seeded(steps, program) else new


def is_seeded(steps: Sequence[Step], modules: Iterable[ModuleType]) -> bool:
    """Whether the program seeds a global generator anywhere."""
    return _seeds_globally(_source_of(_with_homes(steps, modules)))


def _with_homes(steps: Sequence[Step], modules: Iterable[ModuleType]) -> set[ModuleType]:
    homes = (sys.modules.get(home) for step in steps for home in homes_of(step.job))
    return {*modules, *filter(None, homes)}


@functools.lru_cache(8)
def _seeds_globally(source: str) -> bool:
    return bool(_SEEDS_GLOBALLY.search(source))


def _advance_unseeded(steps: Sequence[Step], modules: set[ModuleType]) -> None:
    for module in modules:
        for name, generator in _generators_in(vars(module)):
            if _is_unseeded(name, _source_of(modules)):
                random_streams.draw(generator)
    for step in steps:
        for name, generator in _generators_in(step.parameters()):
            if _is_unseeded(name, _source_of_class(type(step.job))):
                random_streams.draw(generator)


def _advance_captured(steps: Sequence[Step], modules: set[ModuleType]) -> None:
    """The unseeded generators that a pipeline's functions name."""
    is_program = functools.cache(is_local_module)
    operators = (step for step in steps if step.job is None)
    for function in {one for job in operators for one in Reach(job, is_program).functions}:
        for name, generator in _generators_in(dict(variables_of(function))):
            own = _code_in("".join(linecache.getlines(function.__code__.co_filename)))
            if _is_unseeded(name, f"{own}\n{_source_of(modules)}"):
                random_streams.draw(generator)


def _generators_in(variables: dict[str, Any]) -> list[tuple[str, Any]]:
    types = random_streams.generator_types()
    found = [item for item in list(variables.items()) if issubclass(type(item[1]), types)]
    return [
        (name, one) for name, value in found for one in random_streams.generators_among([value])
    ]


def _is_unseeded(name: str, source: str) -> bool:
    values = re.findall(rf"\b{name}(?::[^=\n]+)? = ([^#\n]*[^#\s])", source)
    if not values:  # Without spaces it could also be a keyword argument, so this comes second.
        values = re.findall(rf"^ *{name} ?= ?([^#\n]*[^#\s])", source, re.M)
    is_seeded_later = re.search(rf"\b{name}\.(seed|set_?state)\(", source)
    return bool(values) and all(map(_HAS_NO_SEED.fullmatch, values)) and not is_seeded_later


def _source_of(modules: Iterable[ModuleType]) -> str:
    """With the code that is submitting the job, such as a notebook's cell."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    files.update(getattr(module, "__file__", None) or "" for module in modules)
    sources = ("".join(linecache.getlines(file)) for file in filter(is_local, files))
    return "\n".join(map(_code_in, sources))


@functools.lru_cache(512)
def _code_in(source: str) -> str:
    return _NOT_CODE.sub(_blank, source)


def _blank(text: re.Match[str]) -> str:
    return "" if text[0].startswith("#") else "''"


def _source_of_class(cls: Any) -> str:
    sources = []
    for definition in (cls.__init__, *cls.__mro__):  # A notebook has only a function's source.
        if not str(getattr(definition, "__module__", "")).startswith("overhand"):
            with contextlib.suppress(OSError, TypeError):
                sources.append(inspect.getsource(definition))
    return "\n".join(sources)
