"""Whether a place in a CSV file lies inside a quoted field.

Only a run of an odd number of quotes can change that. At the start of a field it opens a quoted
field, or closes one whose text ends in a delimiter, so it *flips* the state. Anywhere else it
closes a quoted field or is a stray quote in a plain one, so the state afterwards is *outside*,
whatever it was. A task can so enter a file anywhere, looking back only as far as the last such run.
Escaped quotes are masked first, which is right inside a quoted field and harmless outside one.
"""

import functools
import re
from collections.abc import Iterator
from typing import BinaryIO

from overhand_core import limits

from .dialect import Dialect

_FIRST_WINDOW_BYTES, _LARGEST_WINDOW_BYTES = 4 << 10, 1 << 20


@functools.cache
def _odd_run(delimiter: str, quote: str) -> re.Pattern[str]:
    """Finds an odd run of quotes. Its group matches unless the run starts a field."""
    mark, starts = re.escape(quote), f"{re.escape(delimiter)}\r\n"
    return re.compile(
        f"{mark}(?<!{mark}{mark})"  # the first quote of a run
        f"(?:(?<=[^{starts}]{mark})())?"  # the group
        f"(?:{mark}{mark})*+(?!{mark})"  # an even number more, and then no other
    )


def _odd_runs(text: str, dialect: Dialect) -> Iterator[re.Match[str]]:
    assert dialect.quote
    if dialect.escape:
        text = text.replace(dialect.escape * 2, "xx").replace(dialect.escape + dialect.quote, "xx")
    return _odd_run(dialect.delimiter, dialect.quote).finditer(text)


def is_inside_after(text: str, dialect: Dialect, is_inside: bool) -> bool:
    """Whether a quoted field is open after `text`, which starts at the start of a line.

    In a dialect with no quotes, an escaped line end counts as *inside*.
    """
    if not dialect.quote:
        if not dialect.escape or not text.endswith(("\r", "\n")):
            return False
        return text[:-1].replace(dialect.escape * 2, "").endswith(dialect.escape)
    if dialect.quote in text:
        for run in _odd_runs(text, dialect):
            is_inside = run[1] is None and not is_inside
    return is_inside


def is_inside_at(file: BinaryIO, floor: int, position: int, dialect: Dialect) -> bool:
    """Whether the line that starts at `position` is inside a quoted field.

    The file is scanned backwards in growing windows, no further than `floor`, the start of a row.
    """
    if not dialect.quote:
        return False
    quote = dialect.quote.encode()
    marks = quote + (dialect.escape or "").encode()
    is_inside, window, last_run = False, _FIRST_WINDOW_BYTES, position
    # No quoted field is longer than the limit: the task that owns such a row fails the job.
    while position > floor and last_run - position <= limits.CSV_ROW_BYTES:
        start = file.seek(max(position - window, floor))
        data = file.read(position - start)
        window = min(2 * window, _LARGEST_WINDOW_BYTES) if data.strip(marks) else 2 * window
        if start > floor:
            # Leave quotes at the edge for the next window, which will see what stands before them.
            edge = len(data) - len(data.lstrip(marks))
            if edge == len(data):
                continue
            start, data = start + edge, data[edge:]
        if quote in data:
            for run in reversed([*_odd_runs(data.decode("latin-1"), dialect)]):
                if run[1] is not None:
                    return is_inside
                is_inside, last_run = not is_inside, start + run.start()
        position = start
    return is_inside
