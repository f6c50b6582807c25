"""Which of an input's files are parts of an output whose `_SUCCESS` says that it has no header."""

import functools
import posixpath
import re
from collections.abc import Iterable

from overhand_core.files.commit.marker import says_no_header

_PART = re.compile(r"/part-[mr]-\d+\.[^/]*$")


def headerless_parts(paths: Iterable[str]) -> set[str]:
    outputs: dict[str, bool] = {}  # by folder, so that no partition within one is searched

    @functools.cache
    def lacks_header(folder: str) -> bool:
        for output, answer in outputs.items():
            if folder.startswith(f"{output}/"):
                return answer
        if (said := says_no_header(folder)) is not None:
            outputs[folder] = said
            return said
        parent = posixpath.dirname(folder)
        return parent != folder and not parent.endswith(":") and lacks_header(parent)

    return {path for path in paths if _PART.search(path) and lacks_header(posixpath.dirname(path))}
