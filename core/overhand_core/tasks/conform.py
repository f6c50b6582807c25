"""The conform task: rewrite the output files whose columns differ from the others'."""

from overhand_core import storage
from overhand_core.model.task import OutputFile, TaskResult

from .attempt import Attempt


class ConformAttempt(Attempt):
    def work(self) -> TaskResult:
        for piece in self.share.pieces:
            self.steps_taken += 1
            old, new = piece.file.path, self.output_path()
            path = new if self.step.output_format.conform(old, new, self.brief.schemas) else old
            self.files.append(OutputFile(piece.file.name, path, storage.describe(path).size))
        return TaskResult()
