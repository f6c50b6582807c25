"""What the top of a CSV file says about the rest. Every task of a file finds the same."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from overhand_core.errors import short

from ..base import TO_THE_END
from ..text import not_in_encoding
from . import formulas, tabs
from .dialect import Dialect
from .rows import QUOTE_ADVICE, BrokenFile, Line, RowJoiner, is_empty, without_line_end

DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'(?i)"?sep=([^"\r\n])"?[,;\t|]*\s*')  # Excel's first line
_LINES_TO_GO_BY = 200
_CHARACTERS_TO_GO_BY = 256 << 10
_UNNAMED_COLUMN_HINT = (
    " If it is the header, and the rows start with a label or end in a delimiter, name every "
    "column with Csv(header=[...], skip_rows=1)."
)


class Options(NamedTuple):
    """What the user has said of the file, in the arguments of `Csv`."""

    delimiter: str | None
    header: bool | Sequence[str]
    encoding: str
    skip_rows: int
    is_bytewise: bool  # whether quotes, delimiters and line ends can be told from the bytes alone
    quote: str | None
    escape: str | None
    doubts_quotes: bool  # whether a quote may be only text, if the file is tab-separated
    has_guards: bool  # whether to take off the apostrophes that guard against formulas
    expects_tabs: bool  # whether `delimiter` comes only from the file's name
    is_a_part: bool  # whether it is named as an output's parts are, which may lack a header
    types: Mapping[str, type]
    folder_texts: Mapping[str, str | None]  # the columns that the file's folders give


class Header(NamedTuple):
    """The header as it is spelt, by which it is known again in files joined end to end."""

    cells: list[str]
    quotes: int  # A row with more than these is data, whatever its cells are.


class CsvLayout(NamedTuple):
    """What the top of the file shows. `data_start` is the offset of the first row of data."""

    dialect: Dialect
    names: Sequence[str] | None
    width: int  # which is more than the names if the header ends in empty cells
    data_start: int
    title_hint: str = ""
    header: Header | None = None


def read_layout(lines: Iterator[Line], options: Options) -> tuple[CsvLayout, Iterator[Line]]:
    """The layout, and the lines that follow the header."""
    delimiter = None if options.expects_tabs else options.delimiter
    first = next(lines, None)
    if first:
        declared = _DECLARED_DELIMITER.fullmatch(first.text)
        if declared:
            delimiter = delimiter or declared[1]
        else:
            lines = itertools.chain([first], lines)
    lines = itertools.islice(lines, options.skip_rows, None)
    above, lines = _past_empty_rows(lines, delimiter or DELIMITERS)
    top = _top(lines)
    if not top:
        names = None if isinstance(options.header, bool) else options.header
        return CsvLayout(Dialect(","), names, 0, TO_THE_END), lines
    if options.expects_tabs and not delimiter:
        has_other = any(mark in top[0].text for mark in DELIMITERS) and "\t" not in top[0].text
        delimiter = None if has_other else "\t"
    below = list(itertools.islice(lines, 1))
    lines = itertools.chain(top, below, lines)
    title_rows = "N" if options.skip_rows else 1
    hint = f"If there is a title above the header, pass over it with Csv(skip_rows={title_rows})."
    dialect = _find_dialect(top, not below, options._replace(delimiter=delimiter), hint)
    if not isinstance(options.header, bool):
        return CsvLayout(dialect, options.header, len(options.header), top[0].offset), lines
    rows = _rows(top, dialect)
    widths = [len(cells) for cells in rows if cells]
    if len(widths) > 2 and widths[0] not in widths[1:] and len(set(widths[-2:])) == 1:
        problem = f"This row has {widths[0]} cells, and those below have {widths[-1]}. {hint}"
        if widths[-1] == widths[0] + 1:
            problem += _UNNAMED_COLUMN_HINT
        raise BrokenFile(top[0].mark, problem)
    if not options.header:
        return CsvLayout(dialect, None, widths[0] if widths else 0, top[0].offset, hint), lines
    dialect = _spaced_like(top[0], dialect)
    header, cells = _header(lines, dialect, options)
    is_under_blanks = above and above.text.count(dialect.delimiter) + 1 == len(cells) > 1
    if above and is_under_blanks and not options.skip_rows and not _stands_out(cells, rows[1:]):
        raise BrokenFile(
            above.mark,
            f"This may be a header without names, since the next row may be data: {short(cells)}. "
            "If so, give names with Csv(header=[...]). If that row is the header, use "
            "Csv(skip_rows=1).",
        )
    if options.is_a_part and not header.quotes and has_number(cells):
        # Only `_SUCCESS` can say for sure. The part may have left it, or be older than that note.
        raise BrokenFile(
            top[0].mark,
            f"This part of an output seems to have no header: it starts with {short(cells)}. Read "
            "it with Csv(header=False), or name its columns with Csv(header=[...]). If that row "
            "is the header, add skip_rows=1.",
        )
    names = _names(cells, rows[1:], top[0].mark, hint)
    following = list(itertools.islice(lines, 1))
    data_start = following[0].offset if following else TO_THE_END
    lines = itertools.chain(following, lines)
    return CsvLayout(dialect, names, len(cells), data_start, hint, header), lines


def _past_empty_rows(lines: Iterator[Line], delimiters: str) -> tuple[Line | None, Iterator[Line]]:
    """The last of the empty rows at the top, and the lines after it."""
    above = None
    for line in lines:
        if not is_empty(line.text, delimiters):
            return above, itertools.chain([line], lines)
        above = line
    return above, lines


def _stands_out(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row is surely a header: it has no number, and has a word above a number."""
    named = (cell for row in below for name, cell in zip(cells, row, strict=False) if name)
    return not has_number(cells) and has_number(named)


def _spaced_like(header: Line, dialect: Dialect) -> Dialect:
    """The dialect, noting whether the header has a space after each of its delimiters."""
    delimiter = dialect.delimiter
    count = header.text.count(delimiter)
    is_spaced = delimiter in ",;" and count > 0 and header.text.count(f"{delimiter} ") == count
    return dialect._replace(is_spaced=is_spaced)


def _top(lines: Iterator[Line]) -> list[Line]:
    """The first lines, from which the layout is inferred."""
    top, size = [], 0
    for line in lines:
        top.append(line)
        size += len(line.text)
        if len(top) == _LINES_TO_GO_BY or (size > _CHARACTERS_TO_GO_BY and len(top) > 2):
            break
    return top


def _rows(top: list[Line], dialect: Dialect) -> list[list[str]]:
    """The cells of each row in these lines. A row that this dialect cannot parse has none."""
    dialect = _spaced_like(top[0], dialect)
    rows = []
    for row in RowJoiner(dialect).rows_of(top):
        if is_empty(row.text, dialect.delimiter):
            continue
        try:
            rows.append(dialect.cells(without_line_end(row.text)))
        except csv.Error:
            rows.append([])
    return rows


def _find_dialect(top: list[Line], is_whole_file: bool, options: Options, hint: str) -> Dialect:
    marks = options.delimiter or DELIMITERS
    dialects = {mark: Dialect(mark, options.quote, options.escape) for mark in marks}
    if options.doubts_quotes and "\t" in marks and tabs.is_unquoted(top, is_whole_file):
        others = (_rows(top, dialects[mark]) for mark in marks if mark != "\t")
        if not any(len(set(map(len, rows))) == 1 and len(rows[0]) > 1 for rows in others):
            return Dialect("\t", quote=None)
    if options.delimiter:
        return dialects[options.delimiter]
    present = [mark for mark in DELIMITERS if any(mark in line.text for line in top)]
    widths = {mark: list(map(len, _rows(top, dialects[mark]))) or [0] for mark in present}
    return dialects[_find_delimiter(top, widths, options.header, hint)]


def _find_delimiter(
    top: list[Line], widths: dict[str, list[int]], header: bool | Sequence[str], hint: str
) -> str:
    """The delimiter that gives the most rows the width of the header.

    `widths` has, for each candidate, the number of cells that it gives each row.
    """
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


def _header(lines: Iterator[Line], dialect: Dialect, options: Options) -> tuple[Header, list[str]]:
    joiner = RowJoiner(dialect)
    row = next(joiner.rows_of(lines), None)
    if not row:
        raise joiner.unclosed()
    try:
        check_encoding(row.text, options.encoding)
        cells = dialect.cells(without_line_end(row.text))
    except (csv.Error, UnicodeError) as error:
        raise BrokenFile(row.mark, problem_of(error, options.encoding)) from None
    # Spaces stay where quotes show that they are meant, or where they alone tell names apart.
    names = [cell if _is_quoted_padding(cell, row, dialect) else cell.strip() for cell in cells]
    named = list(filter(None, names))
    if len(set(named)) < len(named):
        names = cells
    header = Header(cells, dialect.quotes_in(row.text))
    return header, formulas.unguarded(names) if options.has_guards else names


def _is_quoted_padding(cell: str, row: Line, dialect: Dialect) -> bool:
    return cell != cell.strip() and bool(dialect.quote) and dialect.quoted(cell) in row.text


def _names(cells: list[str], rows: list[list[str]], mark: int, hint: str) -> list[str]:
    """The columns' names, from the header's cells. A title or a repeated name is refused."""
    names = list(cells)
    # Spreadsheets add columns that have neither a name nor any contents.
    while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
        names.pop()
    if _is_title(names, rows):
        problem = f"Columns here have no names. {hint} Or give names with Csv(header=[...])."
        raise BrokenFile(mark, problem)
    if names.count("") > 1:
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise BrokenFile(
            mark,
            f"The column name {short(name)} is repeated. Give the names yourself, with "
            "Csv(header=[...], skip_rows=1), or read lists with header=False.",
        )
    return names


def _is_title(names: list[str], rows: list[list[str]]) -> bool:
    """Whether a row with blanks is less like a header than the row below it is."""
    if len(names) > 1 and not any(names[1:]):
        return True
    blanks = names.count("")
    if blanks < 2 or not rows or not all(rows[0][: len(names)]) or has_number(rows[0]):
        return False
    return blanks > len(names) / 2 or any(map(has_number, rows[1:]))


def has_number(cells: Iterable[str]) -> bool:
    return any(re.fullmatch(r"[-+]?[.,]?\d[\d.,:/ -]*", cell) for cell in cells)


def check_encoding(text: str, encoding: str) -> None:
    """Raise UnicodeError if the text stands for bytes that are not in the encoding."""
    if not text.isascii():
        text.encode(encoding, "surrogateescape").decode(encoding)


def problem_of(error: Exception, encoding: str) -> str:
    if isinstance(error, UnicodeError):
        return not_in_encoding(error, encoding, "Csv")
    return f"A quoted cell has text after its closing quote, or is never closed. {QUOTE_ADVICE}"
