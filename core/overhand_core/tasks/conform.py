"""The conform task: rewrite the output files whose columns differ from the others'."""

import functools

from overhand_core import compression, storage
from overhand_core.model.task import OutputFile, TaskResult

from .attempt import Attempt
from .writing import new_file


class ConformAttempt(Attempt):
    def work(self) -> TaskResult:
        for file in (piece.file for piece in self.share.pieces):
            self.steps_taken += 1
            rewrite = functools.partial(new_file, self, file.name)
            with (
                storage.open_read(file.path) as stored,
                compression.reading(stored, self.step.compression, file.name) as old,
            ):
                if not self.step.output_format.conform(old, rewrite, self.brief.schemas):
                    self.files.append(OutputFile(file.name, file.path, file.size))
        return TaskResult()
