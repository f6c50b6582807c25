from overhand._dataset import sources
from overhand._runners.inline import run_inline


class Cramped:
    """Runs inline, in so little memory that everything spills."""

    def __init__(self, memory):
        self._memory = memory

    def run_prepared(self, submission):
        return run_inline(submission, self._memory)

    def read(self, path, format=None):
        return sources.reading(lambda: self, path, format, False)

    def from_items(self, items):
        return sources.holding(lambda: self, items)
