"""Tables whose values have types (JSON, Parquet, spreadsheets and DataFrames), turned into strings."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from outfold.errors import InputError
from outfold.tables.delimited import read_delimited, unify_line_ends
from outfold.tables.limits import check_bytes
from outfold.tables.names import fold_name
from outfold.tables.source import UNPACKING_ERRORS, Source

_LISTS = (list, tuple, np.ndarray)
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # What is left of an emoji where a text was cut.
_LEADING_SPACES = re.compile(r"\A[^\S\n]+")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # Numbers as written, so that ids stay as they are.


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, _LISTS):  # Turns, options, words or tags: one a line.
        return "\n".join(_text(item).replace("\n", " ") for item in value)
    return "" if value is None or value is pd.NA or value != value else str(value)


def _stripped(value: Any) -> str:
    """A list keeps its leading line breaks, so that an empty first item does not shift the others."""
    return _LEADING_SPACES.sub("", _text(value).rstrip()) if isinstance(value, _LISTS) else _text(value).strip()


def _table(
    columns: Iterable[tuple[str, Sequence[Any]]], index: Sequence[int], unit: str, verbatim: Collection[str]
) -> pd.DataFrame:
    names, cells, lists = [], {}, []
    for position, (name, values) in enumerate(columns):
        texts = list(map(_text if fold_name(name) in verbatim else _stripped, values))
        try:
            "".join(texts).encode()
        except UnicodeEncodeError:
            texts = [_HALF_CHARACTER.sub("\ufffd", text) for text in texts]
        names.append(name)
        cells[position] = texts
        if any(issubclass(kind, _LISTS) for kind in set(map(type, values))):
            lists.append(name)
    table = pd.DataFrame(cells, index=index, dtype=str).set_axis(names, axis=1)
    table.attrs.update(unit=unit, lists=lists)
    return table


def read_json(source: Source, verbatim: Collection[str]) -> pd.DataFrame:
    """JSON Lines, or one JSON list of records."""
    records: dict[int, Any] = {}
    unit = "record" if source.lines().read(1000).lstrip().startswith("[") else "line"
    try:
        if unit == "record":
            records = dict(enumerate(_DECODER.decode(source.lines().read()), 1))
        else:
            for line, text in enumerate(source.lines(), 1):
                if text.strip():
                    records[line] = None  # So that a line which cannot be decoded is named below.
                    records[line] = _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        if unit == "record":
            raise InputError(f"{source.path} is not a whole JSON list ({error}). Save it again.") from None
    for place, record in records.items():
        if not isinstance(record, Mapping):
            raise InputError(
                f"{source.path}, {unit} {place}: not a JSON object. "
                "Write one whole object a line, or one list of objects."
            )
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = ((name, [record.get(name) for record in records.values()]) for name in names)
    return _table(columns, list(records), unit, verbatim)


def read_parquet(source: Source, verbatim: Collection[str]) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(source.content))
        check_bytes(source.path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        stored = file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source.path} is not a whole Parquet file ({error}). Save it again.") from None
    columns = (
        (name, values.to_pylist())
        for name, values in zip(stored.column_names, stored.columns, strict=True)
        if not name.startswith("__index_level")
    )
    return _table(columns, range(1, len(stored) + 1), "row", verbatim)


def read_spreadsheet(source: Source, wanted: Collection[str], verbatim: Collection[str]) -> pd.DataFrame:
    """The first sheet, read as its CSV would be, so that titles and blank rows are skipped in the same way."""
    try:
        with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
            check_bytes(source.path, sum(entry.file_size for entry in archive.infolist()))
        sheet = pd.read_excel(io.BytesIO(source.content), header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (*UNPACKING_ERRORS, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{source.path} is not a whole .xlsx file ({error}). Save it again, or as CSV.") from None
    content = sheet.to_csv(index=False, header=False, lineterminator="\r\n").encode()
    table = read_delimited(replace(source, suffix=".csv", content=content, encoding="utf-8"), wanted, True, verbatim)
    heights = [1 + sum(str(cell).count("\n") for cell in row) for row in sheet.to_numpy()]
    table.index = np.searchsorted(np.cumsum(heights), table.index) + 1  # From lines of the CSV to rows of the sheet.
    table.attrs["unit"] = "row"
    return table


def read_frame(frame: pd.DataFrame, verbatim: Collection[str]) -> pd.DataFrame:
    """An index with a name is a column too. Rows count from 0, as `iloc` does."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    # pandas writes numbers and dates in a CSV file as `astype` does.
    columns = (
        (str(name), (values if values.dtype == object else values.astype(str).where(values.notna(), "")).tolist())
        for name, values in frame.items()
    )
    table = _table(columns, range(len(frame)), "row", verbatim)
    for position, name in enumerate(table.columns):
        if fold_name(name) not in verbatim:
            table.isetitem(position, unify_line_ends(table.iloc[:, position]))
    return table
