"""A stage as it is planned, and as it turned out."""

from collections.abc import Sequence

from msgspec import Struct

from .task import Brief, Phase, Share, TaskResult


class StagePlan(Struct, frozen=True):
    brief: Brief
    shares: tuple[Share, ...]
    loads: tuple[int, ...] = ()  # of each reducer
    voids: int = 0  # how many of the stages just before this one it replaces
    warning: str = ""  # why it does

    @property
    def makes_buckets(self) -> bool:
        return self.brief.phase is Phase.MAP and self.brief.buckets > 0

    def size_of(self, index: int) -> int:
        pieces = self.shares[index].pieces
        return self.loads[index] if self.loads else sum(p.end - p.start for p in pieces)

    def starting_order(self) -> Sequence[int]:
        """Large reducers first, so that none of them is left to run alone at the end."""
        indices = range(len(self.shares))
        return sorted(indices, key=lambda index: -self.loads[index]) if self.loads else indices


class FinishedStage(Struct):
    plan: StagePlan
    results: Sequence[TaskResult]
    bucket_loads: Sequence[int]
