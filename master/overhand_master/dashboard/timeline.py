"""A job's attempts, thinned to what a screen can show. The unusual ones are kept first."""

from typing import Any

from overhand_core.messages.status import JobReport
from overhand_master.journal.reader import BAR_COLUMNS, JournalReader
from overhand_master.scheduler.rows import AttemptRow

_MOST_DRAWN_ONE_BY_ONE = 1500
_MOST_UNUSUAL = 300
_MOST_WORKERS = 24
_TIME_SLICES = 150


def attempts(
    journal: JournalReader, status: JobReport, running: list[AttemptRow]
) -> dict[str, Any]:
    bars = journal.attempts(status.id, _MOST_DRAWN_ONE_BY_ONE + 1)
    unusual = journal.unusual_attempts(status.id, _MOST_UNUSUAL)
    live = [
        {name: getattr(row, name) for name in BAR_COLUMNS} | {"attempt": str(row.attempt)}
        for row in running
    ]
    if len(bars) > _MOST_DRAWN_ONE_BY_ONE:
        seconds = max(status.seconds, 0.001) / _TIME_SLICES
        bars = unusual + journal.usual_attempts(status.id, status.submitted_at, seconds)
    workers = list(dict.fromkeys(bar["worker"] for bar in (*unusual, *live, *bars)))
    shown = set(workers[:_MOST_WORKERS])
    return {
        "attempts": [bar for bar in (*bars, *live) if bar["worker"] in shown],
        "workers_left_out": len(workers) - len(shown),
    }
