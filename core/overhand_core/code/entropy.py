"""Seeing whether a program takes chance from the system, which no seed can make it repeat.

`uuid4`, `secrets` and every generator that is made without a seed come down to `urandom` or to
`Random.seed`. Python has no audit event for those, so they are wrapped.
"""

import os
import random
import sys
import traceback
from collections.abc import Callable
from typing import Any

NAME = "the chance that it took from the system"  # in the summary, as the names of seeds are
_PASSING_IT_ON = ("random", "secrets", "uuid", "numpy")
_pythons_urandom, _pythons_seed = os.urandom, random.Random.seed
_is_program: Callable[[str], bool] | None = None
was_taken = False


def watch(is_program: Callable[[str], bool]) -> None:
    """Start afresh. What a library takes for its own use, as for a nonce, will not count."""
    global _is_program, was_taken
    _is_program, was_taken = is_program, False
    _install(urandom, seed)


def stop_watching() -> None:
    _install(_pythons_urandom, _pythons_seed)


def _install(urandom: Any, seed: Any) -> None:
    vars(os)["urandom"] = vars(random)["_urandom"] = urandom
    random.Random.seed = seed  # type: ignore[method-assign]


def urandom(size: int, /) -> bytes:
    _note_caller()
    return _pythons_urandom(size)


def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    if a is None:
        _note_caller()
    _pythons_seed(self, a, version)


def _note_caller() -> None:
    global was_taken
    if _is_program and not was_taken:
        frames = traceback.walk_stack(sys._getframe(1).f_back)
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
        outside = (name for name in modules if name.partition(".")[0] not in _PASSING_IT_ON)
        was_taken = _is_program(next(outside, ""))
