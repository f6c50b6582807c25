"""What a step of a pipeline needs to know of the steps before it in its task."""

from collections.abc import Iterable
from typing import NamedTuple

from overhand_core.steps.base import Step

from .running_step import RunningStep


class Upstream(NamedTuple):
    may_reuse_objects: bool = False  # A generator may fill one object again for each item.
    holds_items: bool = False  # and may pass them on after later ones have been read
    maker: Step | None = None  # the last step whose function makes new items

    def then(self, step: Step) -> "Upstream":
        return Upstream(
            self.may_reuse_objects or step.may_reuse_objects,
            self.holds_items or step.holds_items,
            step if step.makes_items else self.maker,
        )


def upstreams_of(steps: Iterable[RunningStep]) -> dict[RunningStep, Upstream]:
    upstreams, so_far = {}, Upstream()
    for step in steps:
        upstreams[step] = so_far
        so_far = so_far.then(step.code)
    return upstreams
