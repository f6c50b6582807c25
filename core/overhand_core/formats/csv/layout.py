"""What the top of a CSV file says about the rest. Every task of a file finds the same."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from overhand_core.errors import brief

from ..base import TO_THE_END
from ..text import not_in_encoding
from .rows import BrokenFile, Line, RowJoiner, cells_of, is_empty

DELIMITERS = ",;\t|"
_LINES_TO_GO_BY = 200
_CHARACTERS_TO_GO_BY = 256 << 10
TITLE_HINT = "If there is a title above the header, pass over it with Csv(skip_rows={})."


class Options(NamedTuple):
    delimiter: str | None
    header: bool | Sequence[str]
    encoding: str
    skip_rows: int
    is_splittable: bool


class Layout(NamedTuple):
    delimiter: str
    names: Sequence[str] | None
    width: int  # which is more than the names if the header ends in empty cells
    data_start: int
    title_hint: str = ""
    is_spaced: bool = False


def read_layout(lines: Iterator[Line], options: Options) -> tuple[Layout, Iterator[Line]]:
    """The layout, and the lines that follow the header."""
    delimiter, first = options.delimiter, next(lines, None)
    if first and (
        declared := re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', first.text, re.IGNORECASE)
    ):
        delimiter = delimiter or declared[1]
    elif first:
        lines = itertools.chain([first], lines)
    lines = itertools.islice(lines, options.skip_rows, None)
    lines = itertools.dropwhile(lambda line: is_empty(line.text, delimiter or DELIMITERS), lines)
    if not (top := _top(lines)):
        return Layout(",", None, 0, TO_THE_END), lines
    lines = itertools.chain(top, lines)
    hint = TITLE_HINT.format("N" if options.skip_rows else 1)
    delimiter = delimiter or _find_delimiter(top, options.header, hint)
    if not isinstance(options.header, bool):
        return Layout(delimiter, options.header, len(options.header), top[0].offset), lines
    widths = _widths(top, delimiter)
    if len(widths) > 2 and widths[0] not in widths[1:] and len(set(widths[-2:])) == 1:
        problem = f"This row has {widths[0]} cells, and those below have {widths[-1]}. {hint}"
        raise BrokenFile(top[0].mark, problem)
    if not options.header:
        return Layout(delimiter, None, widths[0] if widths else 0, top[0].offset, hint), lines
    cells = _header(lines, delimiter, options.encoding)
    names = _names(cells, top, delimiter, hint)
    following = list(itertools.islice(lines, 1))
    data_start = following[0].offset if following else TO_THE_END
    return Layout(
        delimiter, names, len(cells), data_start, hint, _is_spaced(top[0], delimiter)
    ), itertools.chain(following, lines)


def _is_spaced(header: Line, delimiter: str) -> bool:
    """Whether the file was typed with a space after each delimiter."""
    count = header.text.count(delimiter)
    return delimiter in ",;" and count > 0 and header.text.count(f"{delimiter} ") == count


def _top(lines: Iterator[Line]) -> list[Line]:
    top, size = [], 0
    for line in lines:
        top.append(line)
        size += len(line.text)
        if len(top) == _LINES_TO_GO_BY or (size > _CHARACTERS_TO_GO_BY and len(top) > 2):
            break
    return top


def _rows(top: list[Line], delimiter: str) -> list[list[str]]:
    """A row that cannot be parsed with this delimiter has no cells."""
    rows: list[list[str]] = []
    for row in filter(None, map(RowJoiner(delimiter).add, top)):
        if not is_empty(row.text, delimiter):
            rows.append([])
            with contextlib.suppress(csv.Error):
                rows[-1] = cells_of(row.text, delimiter, _is_spaced(top[0], delimiter))
    return rows


def _widths(top: list[Line], delimiter: str) -> list[int]:
    return [len(cells) for cells in _rows(top, delimiter) if cells]


def _find_delimiter(top: list[Line], header: bool | Sequence[str], hint: str) -> str:
    present = [mark for mark in DELIMITERS if any(mark in line.text for line in top)]
    widths = {mark: list(map(len, _rows(top, mark))) or [0] for mark in present}
    fits = {}
    for mark, found in widths.items():
        wanted = found[0] if isinstance(header, bool) else len(header)
        if wanted > 1 and wanted in found:
            fits[mark] = found.count(wanted) / len(found)
    best = [mark for mark, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and "\t" not in best:  # A tab is hardly ever part of a cell.
        choices = " or ".join(f"Csv(delimiter={mark!r})" for mark in best)
        raise BrokenFile(top[0].mark, f"The delimiter is ambiguous. Write {choices}.")
    for mark, found in widths.items():
        usual, rows = Counter(found[1:] or [0]).most_common(1)[0]
        is_table_below = usual > 1 and usual != found[0] and rows > 0.7 * len(found[1:])
        if is_table_below and (not best or (mark not in best and fits[best[0]] < 0.5)):
            raise BrokenFile(
                top[0].mark,
                f"This row has {max(found[0], 1)} cell(s), and those below have {usual}, divided "
                f"by {mark!r}. {hint} Otherwise, name the delimiter with Csv(delimiter=...).",
            )
    return "\t" if "\t" in best else next(iter(best), ",")


def _header(lines: Iterator[Line], delimiter: str, encoding: str) -> list[str]:
    joiner = RowJoiner(delimiter)
    if not (row := next(filter(None, map(joiner.add, lines)), None)):
        raise joiner.unclosed()
    try:
        check_encoding(row.text, encoding)
        return cells_of(row.text, delimiter, _is_spaced(row, delimiter))
    except (csv.Error, UnicodeError) as error:
        raise BrokenFile(row.mark, problem_of(error, encoding)) from None


def _names(cells: list[str], top: list[Line], delimiter: str, hint: str) -> list[str]:
    names = list(cells)
    rows = _rows(top, delimiter)[1:]
    # Spreadsheets add columns that have neither a name nor any contents.
    while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
        names.pop()
    name, times = Counter(names).most_common(1)[0]
    if times > 1 and name:
        problem = (
            f"The column name {brief(name)} is repeated. Give the names yourself, with "
            "Csv(header=[...], skip_rows=1), or read lists with header=False."
        )
    elif names.count("") > 1 or (len(names) > 1 and not any(names[1:])):
        problem = f"Columns here have no names. {hint} Or give names with Csv(header=[...])."
    else:
        return names
    raise BrokenFile(top[0].mark, problem)


def check_encoding(text: str, encoding: str) -> None:
    if not text.isascii():
        text.encode(encoding, "surrogateescape").decode(encoding)


def problem_of(error: Exception, encoding: str) -> str:
    if isinstance(error, UnicodeError):
        return not_in_encoding(error, encoding, "Csv")
    return (
        "A quoted cell has text after its closing quote, or is never closed. Inside quotes, write "
        '" as "". If the file does not use quoting, read it with Text() and split the lines.'
    )
