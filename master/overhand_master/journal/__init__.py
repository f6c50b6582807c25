"""The master's SQLite file: the rows of unfinished jobs, and a bounded history with its logs.

    live      the scheduler's rows (`scheduler/rows.py`), until their job ends
    history   the last report of each ended job, and its outcome
    caches    the ended jobs whose results a client holds, which stay in the history
    attempts  each ended attempt, for the dashboard
    profiles  the sampled stacks of each stage of an ended job
    logs      what attempts have printed

Rows are MessagePack, with the names of their fields. Once a version is released, a change to any
stored type is a new version, and `upgrade` has to bring the earlier ones up to date. A test holds
the types to the description in `tests/released/`. The history outlives releases, so a new field of
`JobReport`, `Outcome`, `Profile` or `Printed` needs a default, and an old one keeps its name.
"""

from .database import DiskTrouble
from .journal import Journal
from .reader import JournalReader

__all__ = ["DiskTrouble", "Journal", "JournalReader"]
