"""Label cells as numbers: a value or a class index, and NaN where there is none."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from outfold.config.schema import Target
from outfold.errors import InputError
from outfold.tables.checks import fault

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
BINARY = {"0": 0, "false": 0, "no": 0, "n": 0, "f": 0, "1": 1, "true": 1, "yes": 1, "y": 1, "t": 1}
MAX_CLASSES = 1000


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    cells = table[column]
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
    if (bad := ~np.isfinite(values) & ~cells.str.lower().isin(MISSING)).any():
        raise fault(table, column, bad, "which is not a number. Correct it or leave it empty.")
    return values


def _plain(label: str) -> str:
    """A whole number without the decimals that pandas and spreadsheets add."""
    whole, mark, decimals = label.replace(",", ".").partition(".")
    return whole if mark and whole.lstrip("-").isdigit() and not decimals.strip("0") else label


def _is_number(label: str) -> bool:
    return label.lstrip("-").replace(".", "", 1).isdigit()


def options_of(table: pd.DataFrame, target: Target) -> list[tuple[str, ...]]:
    """Each row's options, from one column each or from the lines of a single column."""
    if len(target.options) == 1:
        return [tuple(cell.split("\n")) for cell in table[target.options[0]]]
    return list(zip(*(table[column].tolist() for column in target.options), strict=True))


def with_classes(name: str, target: Target, tables: Sequence[pd.DataFrame]) -> Target:
    """The target with its classes filled in from the data, unless the TOML file lists them."""
    if target.classes or (target.kind == "regression" and target.metric != "qwk"):
        return target
    labelled = [table for table in tables if name in table]
    seen = {_plain(label) for table in labelled for label in table[name].unique()} - {""}
    if target.kind == "choice":
        classes = _choice_classes(target, seen, tables)
    elif target.kind == "regression":
        values = np.unique(np.concatenate([numbers(table, name) for table in labelled]))
        classes = [f"{value:.12g}" for value in values[~np.isnan(values)]]
    elif target.kind == "binary":
        classes = ["0", "1"]
    elif all(_is_number(label) or label.lower() in MISSING for label in seen):
        classes = sorted(filter(_is_number, seen), key=float)
    else:
        classes = sorted(seen)
        spellings: dict[str, str] = {}
        for label in classes:
            if (other := spellings.setdefault(label.casefold(), label)) != label:
                raise InputError(
                    f"{labelled[0].attrs['path']}: {name} has both '{other}' and '{label}'. Spell them alike, or list "
                    f"classes = [...] under [targets.{name}]."
                )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{tables[0].attrs['path']}: {name} has {len(classes)} classes, but needs 2 to {MAX_CLASSES}. "
            "Check the column and the target's kind."
        )
    return target.model_copy(update={"classes": classes})


def _choice_classes(target: Target, seen: set[str], tables: Sequence[pd.DataFrame]) -> list[str]:
    """How answers are written: as the options' column names, as letters, or as indexes from 0."""
    offering = [table for table in tables if target.options[0] in table]
    count = max((len(row) for table in offering for row in options_of(table, target)), default=len(target.options))
    if not offering:  # A file of answers alone.
        count = max([count, *(int(label) + 1 for label in seen if label.isdigit())])
    for classes in (target.options, [chr(ord("A") + i) for i in range(count)]):
        if len(classes) == count and seen and {label.upper() for label in seen} <= {c.upper() for c in classes}:
            return list(classes)
    return [str(i) for i in range(count)]


def parse(table: pd.DataFrame, column: str, target: Target) -> np.ndarray:
    if target.kind == "regression":
        values = numbers(table, column)
        if target.range and (bad := (values < target.range[0]) | (values > target.range[1])).any():
            raise fault(table, column, bad, f"outside the range {list(target.range)}. Correct it or the range.")
        if target.classes and (bad := ~np.isin(values, np.array(target.classes, float)) & ~np.isnan(values)).any():
            raise fault(table, column, bad, f"not one of the levels {', '.join(target.classes)}. Correct it.")
        return values
    meaning: dict[str, float] = dict.fromkeys(MISSING, np.nan)
    if target.classes == ["0", "1"] and target.kind == "binary":
        meaning |= BINARY
    meaning |= {label.casefold(): i for i, label in enumerate(target.classes)}
    meaning |= {label: i for i, label in enumerate(target.classes)}
    codes, cells = pd.factorize(table[column])
    plain = [_plain(str(cell)) for cell in cells]
    values = np.array([meaning.get(cell, meaning.get(cell.casefold(), -1)) for cell in plain], float)[codes]
    if target.kind == "choice" and target.options[0] in table:
        return _choices(table, column, target, values)
    if (values < 0).any():
        shown = ", ".join(target.classes[:20])
        raise fault(table, column, values < 0, f"not one of {shown}. Correct it, or list the target's classes = [...].")
    return values


def _choices(table: pd.DataFrame, column: str, target: Target, values: np.ndarray) -> np.ndarray:
    """Answers may also be the option's own text, if all of them are."""
    options = options_of(table, target)
    by_text = [
        np.nan if not cell else row.index(cell) if cell in row else -1
        for cell, row in zip(table[column], options, strict=True)
    ]
    if by_text.count(-1) < (values < 0).sum():
        values = np.array(by_text, float)
    bad = [
        i < 0 or (i >= len(row) or not row[int(i)] if i == i else False) for i, row in zip(values, options, strict=True)
    ]
    if any(bad):
        remedy = (
            f"Give the option's text or one of {', '.join(target.classes)}; or list classes = [...] for the target."
        )
        raise fault(table, column, np.array(bad), f"which is not among the row's options. {remedy}")
    return values
