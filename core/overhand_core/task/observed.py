"""An attempt, as the profile's sampler sees it."""

from collections.abc import Sequence
from typing import Any

from overhand_core.code.program import Program

from .running_step import RunningStep


class Observed:
    def __init__(self, program: Program) -> None:
        self.steps: Sequence[RunningStep] = ()  # once they have been set up
        self._program = program

    def is_program(self, module: str) -> bool:
        return self._program.is_program(module)

    def step_functions(self) -> list[tuple[str, str, Any]]:
        return [
            (step.code.label, step.code.place, function)
            for step in self.steps
            if not step.code.takes_pairs
            for function in step.code.functions()
            if not str(getattr(function, "__module__", "")).startswith("overhand_core")
        ]

    def coroutines(self) -> Sequence[Any]:
        return self._program.lasting.coroutines()
