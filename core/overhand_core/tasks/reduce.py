"""The reduce task: merge one share of every map's buckets, reduce, and write one file."""

from collections.abc import Iterator

from overhand_core.buckets import Index, Run
from overhand_core.model.task import TaskResult

from .attempt import Attempt
from .merging import merger_of


class ReduceAttempt(Attempt):
    def work(self) -> TaskResult:
        self._input_bytes = 0
        merger = merger_of(self, self._runs(), report_progress=True)
        with self.output("r") as sink:
            with self.merging(merger, "reduce"):
                merger.reduce(self.hooks["reduce"], sink)
            self.finish("finish_reduce", sink)
        self.tally["reduce_input_groups"] = merger.groups
        self.tally["reduce_input_records"] = merger.records
        self.tally["reduce_output_records"] = sink.records
        return TaskResult(input_bytes=self._input_bytes)

    def _runs(self) -> Iterator[Run]:
        for source in self.assignment.inputs:
            self.steps_taken += 1
            for _, run in Index(source).runs(self.share.buckets):
                self._input_bytes += run.size
                yield run
