"""Giving each task random streams of its own, and seeing whether it draws from them.

Every task starts from the same copy of the program, and so would draw the same numbers. So a step
takes seeds from the program's generators as it is added, and a task's streams come from those seeds
and the task's name. NumPy is dealt with only once something else has imported it.
"""

import contextlib
import hashlib
import pickle
import random
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import xxhash

from . import entropy

# The names of seeds. The summary shows them, as in "the seed of random changed".
PYTHONS, NUMPYS, OWN = "the seed of random", "the seed of numpy.random", "a generator's seed"
States = list[tuple[Any, Any]]  # generators, each with a state that it once had


class TaskStreams:
    """Making one seeds the libraries' generators. `branch_own` then does the program's own.

    `generators` are all of the latter, and more may be added to that list as the task runs.
    """

    def __init__(self, seeds: Mapping[str, str], task: str, generators: list[Any]) -> None:
        self._seeds, self._task, self._generators = seeds, task, generators
        self._at_start: dict[int, bytes] = {}  # each generator's state, by its id
        for library, generator in global_generators().items():
            seed(generator, f"{library} {seeds.get(library) or seeds.get(PYTHONS)} {task}")
            self._at_start[id(generator)] = _state_of(generator)

    def branch_own(self, states: States, setup: Callable[[], object] | None) -> None:
        """They move only after `setup`, since what that draws is often a table for all tasks."""
        seeded: set[int] = set()
        rewind(states)
        if setup:
            with _noting_seeded(self._generators, seeded):
                setup()
        listed = {id(generator) for generator, _ in states}
        for generator in self._generators:
            # One that the step took no seed from was made by importing, and is alike in every job.
            salt = "" if id(generator) in listed else self._seeds.get(OWN)
            if id(generator) not in seeded:
                branch(generator, f"{salt} {self._task}")
            self._at_start[id(generator)] = _state_of(generator)

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """A module that a hook imports may seed a library's generator, or make one of its own."""
        states = {library: _state_of(shared) for library, shared in global_generators().items()}
        known = len(self._generators)
        yield
        for library, shared in global_generators().items():
            if states.get(library) != _state_of(shared) and not _is_untouched(shared):
                branch(shared, self._task)
        for generator in self._generators[known:]:
            branch(generator, f"{self._seeds.get(OWN)} {self._task}")

    def drawn_from(self) -> set[str]:
        return {name for name, _ in self._moved()}

    def digest(self) -> int:
        """Of all that has been drawn. It is 0 if nothing has."""
        if entropy.was_taken:
            return secrets.randbits(32) + 1
        states = sorted(state for _, state in self._moved())
        return xxhash.xxh32_intdigest(b"".join(states)) + 1 if states else 0

    def _moved(self) -> Iterator[tuple[str, bytes]]:
        own = ((OWN, generator) for generator in self._generators)
        for name, generator in (*global_generators().items(), *own):
            state = _state_of(generator)
            if state != self._at_start.get(id(generator)) and not _is_untouched(generator):
                yield name, state


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator.__getstate__())


def _is_untouched(generator: Any) -> bool:
    """NumPy leaves the generator that it seeds on import in a state that no draw leads to."""
    if id(generator) != id(global_generators().get(NUMPYS)):
        return False
    state = generator.__getstate__()["state"]
    return bool(state.get("pos") == 623 and state["key"][0] == 1 << 31)


@contextlib.contextmanager
def _noting_seeded(generators: list[Any], seeded: set[int]) -> Iterator[None]:
    """Add the id of each that is seeded within the block, as opposed to drawn from."""

    def noting(generator: random.Random, method: str) -> Callable[..., object]:
        def call(*arguments: Any, **options: Any) -> object:
            seeded.add(id(generator))
            return getattr(type(generator), method)(generator, *arguments, **options)

        return call

    pythons = [generator for generator in generators if isinstance(generator, random.Random)]
    numpys = [generator for generator in generators if hasattr(generator, "_bit_generator")]
    for generator in pythons:
        vars(generator).update({name: noting(generator, name) for name in ("seed", "setstate")})
    for generator in numpys:  # RandomState.seed drops the seed sequence that this gives it.
        state = generator.__getstate__()
        generator._bit_generator.__init__(0)
        generator.__setstate__(state)
    try:
        yield
    finally:
        for generator in pythons:
            del generator.seed, generator.setstate
        seeded.update(id(old) for old in numpys if old._bit_generator._seed_seq is None)


def generator_types() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    if not hasattr(numpy, "RandomState"):
        return (random.Random,)
    return random.Random, numpy.RandomState, numpy.Generator, numpy.BitGenerator  # type: ignore[union-attr]


def global_generators() -> dict[str, Any]:
    """The ones behind the functions of `random` and `numpy.random`."""
    found = {PYTHONS: vars(random)["_inst"]}
    if numpy := getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None):
        found[NUMPYS] = numpy
    return found


def new_streams(generators: list[Any], known: list[Any]) -> list[Any]:
    """One generator for each stream among these, unless it is `known` or is a library's."""
    sources = [getattr(generator, "bit_generator", generator) for generator in generators]
    others = [*known, *global_generators().values()]
    others += [getattr(generator, "_bit_generator", None) for generator in (*sources, *others)]
    excluded = set(map(id, others))
    distinct = {id(generator): generator for generator in sources if id(generator) not in excluded}
    return [
        generator
        for generator in distinct.values()
        if not isinstance(generator, random.SystemRandom)
    ]


def states_of(generators: Iterable[Any]) -> States:
    return [(generator, generator.__getstate__()) for generator in generators]


def rewind(states: States) -> None:
    for generator, state in states:
        generator.__setstate__(state)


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
def undisturbed(generators: Iterable[Any]) -> Iterator[None]:
    """Around tasks in the user's own process, whose sources of chance stay as they were."""
    states = states_of(generators)
    try:
        yield
    finally:
        rewind(states)
        entropy.stop_watching()
