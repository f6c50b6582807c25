"""Giving each task random streams of its own.

Every task starts from the same copy of the program, and so would draw the same numbers. A task's
stream is derived from the generator's state and the task's name, which keeps a seeded job
repeatable. NumPy is dealt with only once something else has imported it.
"""

import contextlib
import hashlib
import itertools
import random
import sys
from collections.abc import Collection, Iterator
from typing import Any

STATE_AT_IMPORT = random.getstate()  # If it has moved since, the program may have seeded it.


def generator_types() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    if not hasattr(numpy, "RandomState"):
        return (random.Random,)
    return random.Random, numpy.RandomState, numpy.Generator, numpy.BitGenerator  # type: ignore[union-attr]


def global_generators() -> dict[str, Any]:
    """The ones behind the functions of `random` and `numpy.random`."""
    found = {"random": vars(random)["_inst"]}
    if numpy := getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None):
        found["numpy"] = numpy
    return found


def generators_among(objects: Collection[Any]) -> list[Any]:
    """The job's own generators, with one for each stream."""
    types = generator_types()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, types)}
    if not kinds:
        return []
    found = itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
    sources = [getattr(one, "bit_generator", one) for one in found]
    others = [*global_generators().values()]
    others += [getattr(one, "_bit_generator", None) for one in (*sources, *others)]
    excluded = set(map(id, others))
    distinct = {id(one): one for one in sources if id(one) not in excluded}
    return [one for one in distinct.values() if not isinstance(one, random.SystemRandom)]


def seed(generator: Any, text: str) -> None:
    digest = hashlib.sha256(text.encode()).digest()
    if isinstance(generator, random.Random):
        generator.seed(int.from_bytes(digest))
    elif not hasattr(generator, "_bit_generator"):
        generator.__setstate__(type(generator)(int.from_bytes(digest)).__getstate__())
    elif type(generator._bit_generator).__name__ == "MT19937":
        generator.seed(list(digest))
    else:
        seed(generator._bit_generator, text)


def draw(generator: Any) -> str:
    """Text that stands for the generator's state."""
    if isinstance(generator, random.Random):
        return str(generator.getrandbits(128))
    return str(getattr(generator, "_bit_generator", generator).random_raw(4).tolist())


def branch(generator: Any, task: str) -> None:
    seed(generator, f"{draw(generator)} {task}")


@contextlib.contextmanager
def undisturbed(generators: Collection[Any]) -> Iterator[None]:
    states = [generator.__getstate__() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.__setstate__(state)
