"""Any file or DataFrame as a table of strings, indexed by line so that messages can point at one.

A table's `attrs` hold its `path`, the `unit` that its index counts (a line unless it says otherwise), the `lists`
among its columns, the side table of each `joined` one, and the `delimiter` or, for a CoNLL file, the `conll` separator.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from outfold.errors import InputError
from outfold.tables import conll, records
from outfold.tables.delimited import header_cells, read_delimited
from outfold.tables.limits import MAX_TEXT_CHARACTERS, too_long
from outfold.tables.names import fold_name
from outfold.tables.source import Source, open_source

_PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_SPREADSHEET = (".xlsx", ".xlsm")
_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = (*_DELIMITED, *_PARQUET, *_JSON, *_SPREADSHEET, *conll.SUFFIXES)


def read_table(
    path: Path,
    columns: Collection[str] = (),
    encoding: str = "utf-8",
    quotes: bool = True,
    verbatim: Collection[str] = (),
    header: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, JSON, Parquet, Excel or CoNLL file, which may be compressed.

    Args:
        path: The file.
        columns: Names that the caller expects. They help to find the header, and a header that matches one
            takes its spelling.
        encoding: That of a text file with no byte-order mark.
        quotes: Whether a quote at the start of a cell opens a quoted cell.
        verbatim: Columns whose cells stay exactly as written. All other cells lose the spaces around them, and
            their line breaks in a delimited file become "\\n".
        header: The names of the columns, for a delimited file that has no header row.
    """
    columns = [*columns, *verbatim]
    wanted, exact = set(map(fold_name, columns)), set(map(fold_name, verbatim))
    with _decoding(path, encoding) as source:
        if source.suffix in _PARQUET:
            table = records.read_parquet(source, exact)
        elif source.suffix in _SPREADSHEET:
            table = records.read_spreadsheet(source, wanted, exact)
        elif source.suffix in _JSON:
            table = records.read_json(source, exact)
        elif source.suffix in (".xls", ".ods", ".7z", ".rar", ".tar", ".tgz", ".zip"):
            raise InputError(f"{path}: outfold cannot read a table from {source.suffix}. Unpack it, or save it as CSV.")
        elif not header and conll.is_conll(source, wanted):
            table = conll.read_conll(source)
        else:
            table = read_delimited(source, wanted, quotes, exact, header)
    return _finish(table, str(path), columns)


def first_row(path: Path, encoding: str = "utf-8", quotes: bool = True) -> list[str]:
    """The cells that `read_table` would take for a delimited file's header. Any other file gives none."""
    with _decoding(path, encoding) as source:
        is_delimited = source.suffix in _DELIMITED and not conll.is_conll(source, ())
        return header_cells(source, quotes) if is_delimited else []


@contextmanager
def _decoding(path: Path, encoding: str) -> Iterator[Source]:
    source = open_source(path, encoding)
    try:
        yield source
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {source.encoding} text ({error}). Save it in UTF-8, or name its encoding: "
            'encoding = "cp1252" (or whichever it is) under [files], or --encoding cp1252 for init.'
        ) from None


def table_from_frame(
    frame: pd.DataFrame, name: str, columns: Collection[str] = (), verbatim: Collection[str] = ()
) -> pd.DataFrame:
    """The table that a DataFrame's CSV file would give, with lists as one item a line.

    `name` stands for the file in messages. `columns` and `verbatim` are those of `read_table`.
    """
    return _finish(records.read_frame(frame, set(map(fold_name, verbatim))), name, [*columns, *verbatim])


def _finish(table: pd.DataFrame, path: str, columns: Collection[str]) -> pd.DataFrame:
    spellings = {fold_name(column): column for column in columns}

    def spelled(name: str) -> str:
        return name if name in columns else spellings.get(fold_name(name), name.strip())

    attrs = {**table.attrs, "path": path, "lists": list(map(spelled, table.attrs.get("lists", [])))}
    names = list(map(spelled, table.columns))
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{path} has {count} columns named '{name}'. Rename or remove one.")
    table = table.set_axis(names, axis=1)[[name for name in names if name and not name.startswith("Unnamed: ")]]
    if table.empty:
        raise InputError(f"{path} has no rows. Check that it is the right file.")
    for name, cells in table.items():
        if (lengths := cells.str.len()).max() > MAX_TEXT_CHARACTERS:
            raise too_long(f"{path}, {attrs.get('unit', 'line')} {lengths.idxmax()}", f"'{name}'")
    table.attrs = attrs
    return table
