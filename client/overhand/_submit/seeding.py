"""Taking a step's seeds, and telling the user when two actions drew different numbers from them.

A generator does not tell whether it was seeded, and nothing here asks. Each step draws once from
each generator as it is added. So a seeded script repeats, an unseeded one does not, and a dataset
has the same seeds in every action.
"""

import functools
import inspect
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from overhand_core.api.job import Job
from overhand_core.code import random_streams
from overhand_core.code.bundle import homes_of
from overhand_core.code.random_streams import OWN, PYTHONS
from overhand_core.code.snapshot import IsProgram, Snapshot
from overhand_core.code.value_digests import digest_of_value
from overhand_core.digests import digest_of
from overhand_core.origins import OUR_PACKAGES
from overhand_core.plan.graph import Checkpoint, Phase, Stage
from overhand_core.steps.base import Seeds, Step

from .bundling.sources import is_local_module


def program_of(jobs: Iterable[Job | None]) -> IsProgram:
    """The user's own modules, with any installed ones that these jobs come from."""
    homes = {home for job in jobs for home in homes_of(job)}
    return functools.cache(lambda module: module in homes or is_local_module(module))


def take_seeds(functions: Iterable[object], job: Job | None = None) -> Seeds | None:
    """For a step that has these functions, or this job. None if it has no code that could draw."""
    roots = list(filter(_may_draw, functions))
    if job:
        roots += type(job), *vars(job).values()
    if not roots:
        return None
    snapshot = Snapshot(program_of([job]))
    snapshot.add(roots)
    own = snapshot.generator_states
    for generator in snapshot.generators:
        random_streams.branch(generator, "")
    shared = random_streams.global_generators()
    names_random = "random" in snapshot.names
    return Seeds(
        {library: random_streams.draw(generator) for library, generator in shared.items()},
        own,
        holds_generator=snapshot.holds_generator or names_random,
        needs_numpy=names_random and "numpy" in snapshot.names,
    )


def _may_draw(function: object) -> bool:
    """Such as `len` or `str.split` cannot. They are left out, so that they end no stage."""
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", function)
    home = getattr(owner, "__name__" if inspect.ismodule(owner) else "__module__", "")
    return str(home).partition(".")[0] not in OUR_PACKAGES | {"builtins", "operator"}


def with_seeds(stages: Sequence[Stage], steps: Sequence[Step]) -> tuple[Stage, ...]:
    """A stage's tasks draw from the seeds of the last of its steps that has any."""
    seeded, streams = [], Counter[int]()
    for stage in stages:
        numbers = [number for number in stage.steps if steps[number].seeds]
        if not numbers:
            seeded.append(replace(stage, seeds={PYTHONS: secrets.token_hex()}))
            continue
        number = numbers[-1]
        seeds = steps[number].seeds
        assert seeds
        # A step that is in several stages, as after a union, has another stream in each.
        stream = streams[number]
        if stage.phase in (Phase.MAP, Phase.REDUCE) and stage.checkpoint is not Checkpoint.READ:
            streams[number] += 1
        own = digest_of(sorted(digest_of_value(state) for _, state in seeds.own))
        seeded.append(replace(stage, stream=stream, seeds=seeds.shared | {OWN: own}))
    return tuple(seeded)


def note_draws(steps: Sequence[Step], draws: Sequence[int]) -> str:
    """Given what each step drew in an action, return a warning if an earlier one drew otherwise."""
    by_call = Counter[int]()  # One call, such as a join, may be many steps that share their seeds.
    for step, drawn in zip(steps, draws, strict=True):
        by_call[id(step.seeds)] += drawn
    warning = ""
    for step in steps:
        seeds, drawn = step.seeds, by_call[id(step.seeds)]
        if not seeds or not drawn:
            continue
        if seeds.drawn not in (0, drawn):
            warning = (
                f"The tasks of {step.label} drew other random numbers than in an earlier action, "
                "so its items may differ. Call cache() after the step that draws."
            )
        seeds.drawn = drawn
    return warning
