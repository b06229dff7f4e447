"""The rows as one member reads them: its own texts, and the columns that it names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import Formatter

import numpy as np
import pandas as pd

from outfold.config import Member
from outfold.data.dataset import Rows
from outfold.data.text import Cells, Text
from outfold.errors import InputError
from outfold.tables.cells import numbers
from outfold.tables.checks import require
from outfold.tasks import Task


def by_id(rows: Rows) -> Rows:
    """The rows as jobs get them: sorted by id, so that a file's order changes nothing, and without their labels."""
    inputs, texts = rows.inputs.iloc[rows.order], [rows.texts[row] for row in rows.order]
    return replace(rows, table=inputs, ids=rows.ids[rows.order], texts=texts, labels={}, inputs=inputs)


def check_inputs(settings: Member, tasks: Iterable[Task], first_column: str) -> None:
    """Refuse inputs that this member or these targets cannot use."""
    if not settings.reads_columns and (settings.numeric or settings.categorical or settings.columns):
        raise InputError(
            f"A {settings.model} model reads only text. In place of numeric, categorical and columns, put them "
            f'into its text, as in text = "{{{first_column}}} ({{source}})".'
        )
    cleans = settings.clean != "none" or settings.lowercase or settings.shorten_repeats
    if any(task.unit == "token" for task in tasks) and (cleans or settings.text[:1] not in ([], [first_column])):
        raise InputError(
            f"The labels point into {first_column} as it is written. Make that the member's first text, and remove "
            "clean, lowercase and shorten_repeats."
        )


def member_texts(settings: Member, columns: Sequence[str], rows: Rows, first_column: str) -> list[Text]:
    """`columns` are those among the member's needs, and `first_column` is the competition's first text."""
    table = rows.inputs
    require(table, columns)
    parts = [rows.first_texts if entry == first_column else _filled(entry, table) for entry in settings.text]
    wordings = zip(*parts, strict=True) if parts else (text.parts for text in rows.texts)
    texts = [Text(wording, text.options) for wording, text in zip(wordings, rows.texts, strict=True)]
    for text, row_id in zip(texts, rows.ids.tolist(), strict=True):
        text.id = row_id
    if columns:
        values = np.array([numbers(table, column) for column in settings.numeric]).reshape(-1, len(rows)).T
        for text, cells, own in zip(texts, table[list(columns)].to_numpy().tolist(), values.tolist(), strict=True):
            text.columns = Cells(zip(columns, cells, strict=True))
            text.numbers = tuple(own)
            text.categories = tuple(text.columns[column] for column in settings.categorical)
    return texts


def row_hashes(settings: Member, texts: list[Text], rows: Rows) -> np.ndarray:
    """A number for all that the member reads of each row. With no inputs of its own, these are `rows.hashes`."""
    if settings.reads_columns:
        texts = [Text((*text.parts, *text.columns.values()), text.options) for text in texts]
    return replace(rows, texts=texts).hashes


def _filled(template: str, table: pd.DataFrame) -> list[str]:
    if "{" not in template:
        return table[template].tolist()
    pieces = []
    for literal, column, _, _ in Formatter().parse(template):
        pieces += [[literal] * len(table), *([table[column].tolist()] if column else [])]
    return ["".join(row) for row in zip(*pieces, strict=True)]
