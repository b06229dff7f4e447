"""What a column's cells hold: numbers, labels and lists."""

import ast
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from outfold.tables.checks import fault

NOT_AVAILABLE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
NO_NUMBER = NOT_AVAILABLE | {"none"}  # Among names, "none" is often a class.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def numbers(table: pd.DataFrame, column: str, missing: Collection[str] = NO_NUMBER) -> np.ndarray:
    """The column as floats, with NaN where the cell, in lower case, is one of `missing`."""
    cells = table[column]
    if any(map(is_number, missing)):
        cells = cells.mask(cells.map(plain_label).isin(missing), "")
    with suppress(ValueError):  # A column of plain numbers, ten times as fast.
        if np.isfinite(values := cells.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)).all():
            return values
    commas = cells[cells.str.contains(",", regex=False)]
    if len(commas) and table.attrs.get("delimiter") != ";" and commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
        raise fault(table, column, commas.index, "where the comma may mark decimals or thousands. Write it without.")
    if len(commas) and (dots := cells.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}")).any():
        raise fault(table, column, dots, "but other rows have a decimal comma. Use one decimal mark and no other.")
    plain = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    values = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    if (bad := ~np.isfinite(values) & ~cells.str.lower().isin(missing)).any():
        raise fault(table, column, bad, "which is not a number. Correct it or leave it empty.")
    return values


def plain_label(label: str) -> str:
    """A whole number without the decimals that pandas and spreadsheets add. Any other label stays as it is."""
    whole, mark, decimals = label.replace(",", ".").partition(".")
    return whole if mark and whole.lstrip("-").isdigit() and not decimals.strip("0") else label


def is_number(label: str) -> bool:
    return label.removeprefix("-").replace(".", "", 1).isdecimal()


def _is_example(style: str) -> str:
    if not re.fullmatch(r"""a\W+b|\[(['"]?)a\1,? \1b\1\]""", style):
        raise ValueError("""write a list of the items a and b, such as "a b", "a|b" or "['a', 'b']\"""")
    return style


ListStyle = Annotated[str, AfterValidator(_is_example)]


def list_style(cells: Iterable[str], separators: bool = False) -> str:
    """How a column writes its lists: an example with the items a and b, such as `a b` or `['a', 'b']`.

    Lists from JSON Lines, Parquet and CoNLL files have an item on each line. With `separators`, a mark such as `|`
    or a comma counts as one.
    """
    filled = [cell.strip() for cell in cells if cell.strip().lower() not in NOT_AVAILABLE]
    if filled and all(cell.startswith("[") and cell.endswith("]") for cell in filled):
        quote = next((cell[1] for cell in filled if cell[1] in "'\""), "")
        comma = "," if any("," in _QUOTED.sub("", cell) for cell in filled) else ""
        return f"[{quote}a{quote}{comma} {quote}b{quote}]"
    marks = ("\n", " | ", "|", "; ", ";", ", ", ",") if separators else ("\n",)
    return next((f"a{mark}b" for mark in marks if any(mark in cell for cell in filled)), "a b")


def split_list(cell: str, style: str) -> list[str]:
    """The items of a cell that is written in `style`."""
    if style[1] in "'\"" and style[0] == "[":
        return [_unquoted(item) for item in _QUOTED.findall(cell)]
    if style[0] == "[":
        return re.findall(r"[^\s,\[\]]+", cell)
    if style == "a\nb":
        return cell.split("\n") if cell else []
    if style == "a b":
        return re.findall(r"[^ \t\r\n]+", cell)
    return [item.strip() for item in cell.split(style[1:-1].strip()) if item.strip()]


def join_list(items: Iterable[str], style: str) -> str:
    """The cell that `split_list` reads as `items`."""
    if style[0] != "[":
        return style[1:-1].join(items)
    quote = {"'": repr, '"': lambda item: json.dumps(item, ensure_ascii=False)}.get(style[1], str)
    return "[" + (", " if "," in style else " ").join(map(quote, items)) + "]"


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):
        return json.loads(item)
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(item)
    return item[1:-1]
