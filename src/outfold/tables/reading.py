"""CSV, TSV, JSON Lines and Parquet files as frames of strings, indexed by line so that messages can point at one."""

import csv
import json
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from outfold.errors import InputError

MAX_FILE_BYTES = 4 * 1024**3
MAX_TEXT_CHARACTERS = 1_000_000
HEADER_WITHIN = 40


def fold_name(name: str) -> str:
    """Headers match whatever their case, and a space or hyphen matches an underscore."""
    return "_".join(name.casefold().replace("-", " ").split())


def check_size(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Put the file there, or correct its name.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GB. Use a sample of its rows.")


def read_table(path: Path, columns: Collection[str] = (), encoding: str = "utf-8", quotes: bool = True) -> pd.DataFrame:
    """Read a table. Headers that match one of `columns` take its spelling."""
    check_size(path)
    suffix, wanted = path.suffix.lower(), {fold_name(column): column for column in columns}
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    try:
        if suffix in (".parquet", ".pq"):
            table = _parquet(path)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            table = _json_lines(path, codec)
        else:
            table = _delimited(path, set(wanted), codec, quotes)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f'{path} is not {encoding} text ({error}). Save it as CSV in UTF-8, or set encoding = "cp1252" '
            "(or whichever it is) under [files]."
        ) from None
    names = [wanted.get(fold_name(str(name)), str(name).strip()) for name in table.columns]
    table.columns = names
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{path} has {count} columns named '{name}'. Rename or remove one.")
    table = table[[name for name in names if name and not name.startswith("Unnamed: ")]]
    if table.empty:
        raise InputError(f"{path} has no rows. Check that it is the right file.")
    for name, cells in table.items():
        if (lengths := cells.str.len()).max() > MAX_TEXT_CHARACTERS:
            raise _too_long(path, lengths.idxmax(), f"'{name}'")
    table = table.apply(lambda cells: cells.str.strip())
    table.attrs["path"] = str(path)
    return table


def _too_long(path: Path, line: int, what: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {what} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
        "Shorten it, or close its quotes."
    )


def _records(path: Path, codec: str, delimiter: str, quotes: bool) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_TEXT_CHARACTERS)
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    with path.open(encoding=codec) as file:
        reader = csv.reader(file, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise _too_long(path, line, "a cell") from None
            raise InputError(
                f"{path}, line {line}: a quoted cell does not end properly ({error}). Write a quote inside one as "
                '"", or set quotes = false under [files] if this file does not quote its cells.'
            ) from None


def _find_header(path: Path, wanted: set[str], codec: str, quotes: bool) -> tuple[str, int]:
    """The delimiter and line of the header: the first row to name the most wanted columns, or to span the table."""
    candidates: list[tuple[int, int, bool, int, int, str]] = []
    for delimiter in ",;\t|":
        rows: list[tuple[int, list[str]]] = []
        try:
            rows.extend(islice(_records(path, codec, delimiter, quotes), HEADER_WITHIN))
        except InputError:
            if not rows and delimiter == "|" and not candidates:
                raise
        filled = [sum(map(bool, cells)) for _, cells in rows]
        widths = Counter(len(cells) for _, cells in rows)
        for (line, cells), count in zip(rows, filled, strict=True):
            named = len(wanted & set(map(fold_name, cells)))
            spans = count > 1 and count >= max(filled) - (not cells[0])
            usual = widths[len(cells)] if count > 1 else 0
            candidates.append((named, usual, spans, -line, count, delimiter))
    if not candidates:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    best = max(candidates)
    return best[-1], -best[3]


def _delimited(path: Path, wanted: set[str], codec: str, quotes: bool) -> pd.DataFrame:
    delimiter, header_line = _find_header(path, wanted, codec, quotes)
    header: list[str] = []
    lines, rows = [], []
    for line, cells in _records(path, codec, delimiter, quotes):
        if line == header_line:
            header = cells
            while len(header) > 1 and not header[-1].strip():
                header.pop()
        elif header:
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells, but the header on line {header_line} has {len(header)}. "
                    f"Complete or remove the row, and put quotes around cells that hold {delimiter!r} or a line break."
                )
            del cells[len(header) :]
            if cells != header:  # Files that were joined repeat it.
                lines.append(line)
                rows.append(cells)
    table = pd.DataFrame(rows, index=lines, columns=header, dtype=str)
    table.attrs["delimiter"] = delimiter
    return table


def _cell(value: Any) -> str:
    if isinstance(value, list):  # Turns or options: one a line.
        return "\n".join(_cell(item).replace("\n", " ") for item in value)
    return "" if value is None or value != value else str(value)


def _json_lines(path: Path, codec: str) -> pd.DataFrame:
    rows = {}
    with path.open(encoding=codec) as file:
        for line, text in enumerate(file, 1):
            if not text.strip():
                continue
            try:
                record = json.loads(text, parse_int=str, parse_float=str)  # As written, so that ids stay as they are.
                rows[line] = {key: _cell(value) for key, value in record.items()}
            except (ValueError, AttributeError, RecursionError):
                raise InputError(f"{path}, line {line}: not a JSON object. Write one whole object a line.") from None
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=str).fillna("")


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    from pyarrow import parquet

    try:
        source = parquet.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save it again.") from None
    names = [name for name in source.column_names if not name.startswith("__index_level")]
    cells = {name: list(map(_cell, source[name].to_pylist())) for name in names}
    table = pd.DataFrame(cells, index=range(1, len(source) + 1), dtype=str)
    table.attrs["unit"] = "row"
    return table
