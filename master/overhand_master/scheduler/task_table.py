"""The rows of one stage's tasks, and which part of the planned work each of them does.

The plan's tasks come first. Cutting one shortens it and adds its other pieces at the end, so an
index never changes its meaning, and the pieces of a task always cover it exactly.
"""

from collections.abc import Callable

from overhand_core.plan.results import Remainder
from overhand_core.plan.tasks import Span

from .rows import Piece, TaskRow


class TaskTable(list[TaskRow]):
    """Change a row only through `changing`, which gives it and its index to `save`."""

    def __init__(self, planned: int, save: Callable[[int, TaskRow], None]) -> None:
        super().__init__(TaskRow() for _ in range(planned))
        self._with_errors: list[int] = []  # the indices of the tasks that have a deferred `error`
        self._save = save

    def changing(self, index: int) -> TaskRow:
        """The task's row, which will be journalled as it stands when the event is over."""
        self._save(index, self[index])
        return self[index]

    def restore(self, index: int, row: TaskRow) -> None:
        """Rows must be restored in the order of their indices."""
        if index == len(self):
            self.append(row)
        self[index] = row
        if row.error:
            self._with_errors.append(index)

    def piece(self, index: int) -> Piece:
        return self[index].piece or Piece(index, Span(), 1)

    def in_input_order(self) -> list[int]:
        def start_of(index: int) -> tuple[int, int]:
            piece = self.piece(index)
            return piece.of, piece.span.start

        return sorted(range(len(self)), key=start_of)

    def cut_off_rest(self, index: int, remainder: Remainder, count: int) -> range:
        """Shorten a task to what it has done. Return the new tasks that share the rest."""
        whole = self.piece(index)
        share = whole.share * remainder.share
        done = Span(whole.span.start, remainder.cuts[0])
        self.changing(index).piece = Piece(whole.of, done, whole.share - share)
        first_new = len(self)
        for span in remainder.cut(count, whole.span.stop):
            self.append(TaskRow(piece=Piece(whole.of, span, share / count)))
            self.changing(len(self) - 1)
        return range(first_new, len(self))

    def follows_unfinished_piece(self, index: int) -> bool:
        own = self.piece(index)
        if not own.span.start:
            return False
        pieces = (task.piece for task in self if task.piece and not task.winner)
        return any(piece.of == own.of and piece.span.start < own.span.start for piece in pieces)

    def defer_error(self, index: int, error: str) -> None:
        """The task will fail the job, once the pieces before it have winners."""
        self.changing(index).error = error
        self._with_errors.append(index)

    def due_error(self) -> str:
        """The deferred error of any task that has nothing left to wait for."""
        ready = (index for index in self._with_errors if not self.follows_unfinished_piece(index))
        return next((self[index].error for index in ready), "")
