"""CSV and TSV files: finding the delimiter and the header, and reading the rows."""

import csv
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from outfold.errors import InputError
from outfold.tables.limits import MAX_TEXT_CHARACTERS, too_long
from outfold.tables.names import fold_name
from outfold.tables.source import Source

HEADER_WITHIN = 40  # Rows.
Records = dict[int, list[str]]  # The cells of each row, by the line on which it starts.


class _Header(NamedTuple):
    """A row that may be the header. The greatest wins, so the fields are in the order of their weight."""

    wanted_names: int
    rows_as_wide: int
    spans_the_table: bool
    earliness: int  # Minus its line.
    filled_cells: int
    suits_the_suffix: bool
    delimiter: str


def read_delimited(
    source: Source, wanted: Collection[str], quotes: bool, verbatim: Collection[str], header: Sequence[str] = ()
) -> pd.DataFrame:
    """The rows under the header, indexed by line. `wanted` and `verbatim` hold plain names.

    `header` names the columns of a file that starts with its first row.
    """
    best = _find_header(source, wanted, quotes)
    delimiter, header_line = best.delimiter, 0 if header else -best.earliness
    records, error = _parse(source, delimiter, quotes)
    if delimiter == "\t" and quotes and b'"' in source.content:
        # Many tab-separated files never quote a cell. If every line is a whole row by itself, then a quote
        # that breaks the reading, or joins lines, is part of a text.
        unquoted, failure = _parse(source, delimiter, quotes=False)
        widths = {len(cells) for line, cells in unquoted.items() if line >= header_line and _is_filled(cells)}
        if not failure and len(widths) == 1 and (error or (len(records) < len(unquoted) and widths != {1})):
            records, error, quotes = unquoted, None, False
    if error:
        raise error
    table = _under_header(source, {0: list(header)} | records, header_line, delimiter)
    # In a file written "id, text, label", the space after a comma belongs to no text.
    exact: Records = {}
    if any(fold_name(name) in verbatim for name in table.columns):
        exact = _parse(source, delimiter, quotes, skip_spaces=False)[0]
        if all(name.startswith(" ") for name in exact.get(header_line, [])[1:] or [""]):
            exact = {}
    for position, name in enumerate(table.columns):
        cells = table.iloc[:, position]
        if fold_name(name) in verbatim:
            cells = _with_leading_spaces(cells, exact, position)
        else:
            cells = (unify_line_ends(cells) if b"\r" in source.content else cells).str.strip()
        table.isetitem(position, cells)
    table.attrs["delimiter"] = delimiter
    return table


def header_cells(source: Source, quotes: bool) -> list[str]:
    """The row that would be taken for the header."""
    best = _find_header(source, (), quotes)
    return _first_rows(source, best.delimiter, quotes)[0][-best.earliness]


def unify_line_ends(cells: pd.Series) -> pd.Series:
    return cells.str.replace("\r\n", "\n").str.replace("\r", "\n")


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _parse(
    source: Source, delimiter: str, quotes: bool, skip_spaces: bool = True, most: int | None = None
) -> tuple[Records, InputError | None]:
    """The rows up to the first fault, and that fault. With `most`, only so many rows that are not blank."""
    csv.field_size_limit(MAX_TEXT_CHARACTERS)
    reader = csv.reader(
        source.lines(newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=skip_spaces,
        strict=skip_spaces,
    )
    records: Records = {}
    line = 1
    try:
        for cells in reader:
            if not most or _is_filled(cells):
                records[line] = cells
                if len(records) == most:
                    break
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            return records, too_long(f"{source.path}, line {line}", "a cell")
        return records, InputError(
            f"{source.path}, line {line}: a quoted cell does not end properly ({error}). Write a quote inside one "
            'as "". If this file never quotes its cells, set quotes = false under [files], or give init --no-quotes.'
        )
    return records, None


def _first_rows(source: Source, delimiter: str, quotes: bool) -> tuple[Records, InputError | None]:
    """The rows among which the header is. A stray quote in a tab-separated file must not hide them."""
    records, error = _parse(source, delimiter, quotes, most=HEADER_WITHIN)
    if error and delimiter == "\t" and b"\t" in source.content:
        records = _parse(source, delimiter, quotes=False, most=HEADER_WITHIN)[0]
    return records, error


def _find_header(source: Source, wanted: Collection[str], quotes: bool) -> _Header:
    """The first row to name the most wanted columns, or else to span the table."""
    candidates, first_error = [], None
    for delimiter in ",;\t|":
        records, error = _first_rows(source, delimiter, quotes)
        first_error = first_error or error
        filled = [sum(map(bool, cells)) for cells in records.values()]
        widths = Counter(map(len, records.values()))
        for (line, cells), count in zip(records.items(), filled, strict=True):
            # One row with a delimiter in it, among many without, is a text in a table of one column.
            is_wide = count > 1 and (line == min(records) or 2 * widths[1] < len(records) or widths[1] < 5)
            candidates.append(
                _Header(
                    wanted_names=len(set(wanted) & set(map(fold_name, cells))),
                    rows_as_wide=widths[len(cells)] if is_wide else 0,
                    spans_the_table=is_wide and count >= max(filled) - (not cells[0]),
                    earliness=-line,
                    filled_cells=count,
                    suits_the_suffix=delimiter == ("," if source.suffix == ".csv" else "\t"),
                    delimiter=delimiter,
                )
            )
    if not candidates:
        raise first_error or InputError(f"{source.path} is empty. Check that it is the right file.")
    return max(candidates)


def _under_header(source: Source, records: Records, header_line: int, delimiter: str) -> pd.DataFrame:
    header = records[header_line]
    while len(header) > 1 and not header[-1].strip():
        header.pop()
    width, lines, rows = len(header), [], []
    for line, cells in islice(records.items(), list(records).index(header_line) + 1, None):
        # The common row is whole and starts with a value, and is spared the slower checks.
        if len(cells) != width or not cells[0].strip():
            if not _is_filled(cells) and not (width == 1 and cells == [""]):  # There, "" is an empty text.
                continue
            if len(cells) < width or _is_filled(cells[width:]):
                named = f"the header on line {header_line}" if header_line else "its entry in files.headers"
                raise InputError(
                    f"{source.path}, line {line}: {len(cells)} cells, but {named} has "
                    f"{width}. Complete or remove the row, and put quotes around cells that hold {delimiter!r} or "
                    "a line break."
                )
            del cells[width:]
        if cells != header or width == 1:  # Files that were joined repeat the header.
            lines.append(line)
            rows.append(cells)
    return pd.DataFrame(rows, index=np.array(lines, np.int64), columns=header, dtype=str)


def _with_leading_spaces(cells: pd.Series, exact: Records, position: int) -> pd.Series:
    """Put back the spaces that were skipped at the start of unquoted cells."""
    restored = []
    for line, cell in zip(cells.index.tolist(), cells.tolist(), strict=True):
        written = exact.get(line, [])[position : position + 1]
        restored.append(written[0] if written and written[0].lstrip(" ") == cell else cell)
    return pd.Series(restored, cells.index, dtype=str)
