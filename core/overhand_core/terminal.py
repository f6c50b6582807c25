"""Users' text must not steer a terminal, so its control characters are spelled out."""

import contextlib
import re
from collections.abc import Iterator

from .errors import Error

_CONTROLS = re.compile(r"[\0-\x08\n-\x1f\x7f-\x9f]")


def printable(text: str, keep: str = "") -> str:
    """`text` with escapes for its control characters, except those in `keep`."""
    return _CONTROLS.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text
    )


@contextlib.contextmanager
def printable_errors() -> Iterator[None]:
    """Spell out control characters in an error's message and notes, which Python may print."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error):
            error.args = (printable(str(error), keep="\n"),)
        if notes := getattr(error, "__notes__", None):
            error.__notes__ = [printable(note, keep="\n") for note in notes]
        raise
