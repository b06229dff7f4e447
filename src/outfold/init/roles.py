"""Which columns hold the ids, the labels and a choice's options."""

import re

import pandas as pd

from outfold.errors import InputError
from outfold.init.case import Case
from outfold.init.columns import can_be_ids, is_blank, is_named_like_an_id, is_named_like_folds, look_at, some_of
from outfold.tables.cells import plain_label
from outfold.tables.checks import require, unique_ids
from outfold.tables.names import fold_name

_OPTION = re.compile(r"((option|choice|answer|ending|op|sol)_?)?[a-h]|(option|choice|answer|ending|sol)_?\d")
_LABEL = re.compile(r"(gold_)?(labels?|targets?|class|y|answer|score|(ner_)?tags)")
_FEW_ROWS = 20  # In a shorter test file, an input may have one value throughout by chance.


def find_ids(case: Case) -> dict[str, str]:
    """The id column of each file, or "" where it has none."""
    header = [] if case.sample is None else list(case.sample)
    asked = [column for column in header[:1] if column in case.test and len(header) > 1]
    if asked and asked[0] not in case.targets and not look_at(case.test[asked[0]]).is_prose:
        test, reason = asked[0], "the sample's first column"
        unique_ids(case.test, test)
    else:
        test, reason = _own_ids(case.test, case.targets), "it differs on every row"
    ids = {"test": test}
    for split, table in (("train", case.train), ("dev", case.dev)):
        if table is not None:
            shares_them = test in table and table[test].is_unique and (table[test] != "").all()
            named = [column for column in table if is_named_like_an_id(column) and column not in case.test]
            ids[split] = test if shares_them else _own_ids(table[named], case.targets)
    others = [f"{split} has {column or 'none'}" for split, column in ids.items() if column != test]
    case.decide("id", test or "row numbers", "; ".join([reason if test else "no column identifies the rows", *others]))
    return ids


def _own_ids(table: pd.DataFrame, labels: list[str]) -> str:
    """Ids are named as such, or come first."""
    candidates = [*filter(is_named_like_an_id, table), *table.columns[: len(table.columns) > 1]]
    return next((column for column in candidates if column not in labels and can_be_ids(table[column])), "")


def is_withheld(case: Case, column: str) -> bool:
    """Whether the test file lacks the column, or has only a placeholder in it."""
    if column not in case.test or is_blank(case.test[column]).all():
        return True
    if case.test[column].nunique() > 1 or case.train[column].nunique() == 1:
        return False
    value = case.test[column].iloc[0]
    if plain_label(value).lower() in ("-1", "?", "none", "-"):
        return True
    is_short = case.looks[column].words < 3 and len(value) < 12
    return is_short and (len(case.test) >= _FEW_ROWS or bool(_LABEL.fullmatch(fold_name(column))))


def find_label_columns(case: Case, ids: dict[str, str]) -> tuple[list[str], str]:
    """The columns to predict, and how that is known."""
    if case.targets:
        require(case.train, case.targets)
        return case.targets, "you named it"
    varied = [column for column in case.train if column not in ids.values() and _varies(case.train[column])]
    withheld = [column for column in varied if is_withheld(case, column)]
    header = [] if case.sample is None else [column for column in case.sample if column not in ids.values()]
    named = [column for column in header if column in varied]
    # A sample may repeat the test file's text, and a test file may come with its labels.
    named = [column for column in named if column in withheld] or [c for c in named if not case.looks[c].is_prose]
    if named:
        return named, "the sample asks for it"
    candidates = [column for column in withheld if not is_named_like_an_id(column) and not is_named_like_folds(column)]
    if by_class := [column for column in candidates if _has_a_column_for_each_class(case.train[column], header)]:
        return by_class[:1], "the sample has a column for each of its classes"
    if spans := [column for column in candidates if text_that_holds(case, column)]:
        return spans[:1], "the test file lacks it"
    likely = [column for column in candidates if _may_be_labels(case, column)] or candidates
    usual = [column for column in likely or varied if _LABEL.fullmatch(fold_name(column))]
    if len(header) == 1 and len(likely) > 1 and not is_offsets(likely):
        cells = set(case.sample[header[0]].head(100))  # type: ignore[index]
        alike = [column for column in likely if cells <= set(case.train[column])]
        if len(usual) != 1 and len(alike) != 1:
            raise InputError(
                f"The sample's column {header[0]} could stand for any of {', '.join(likely)} in "
                f"{case.train.attrs['path']}. Name the right one with --target."
            )
        return usual if len(usual) == 1 else alike, "of the columns that the test file lacks, it best suits the sample"
    if len(usual) == 1:
        return usual, "its name, and the test file lacks it" if likely else "its name; the test file has labels too"
    if not likely:
        raise InputError(f"{case.both} have the same columns, so the labels cannot be told. Name them with --target.")
    return likely, "the test file lacks it"


def _varies(cells: pd.Series) -> bool:
    return cells[cells != ""].nunique() > 1


def _may_be_labels(case: Case, column: str) -> bool:
    """Numbers, lists and a few classes are. Notes and addresses are not."""
    look = case.looks[column]
    return look.numeric > 0.5 or column in case.train.attrs["lists"] or (look.variety < 0.5 and look.filled > 0.5)


def _has_a_column_for_each_class(cells: pd.Series, header: list[str]) -> bool:
    classes = {plain_label(label) for label in cells[~is_blank(cells)].unique()}
    return len(classes) == len(header) > 1 and all(
        any(fold_name(column).endswith(fold_name(label)) for column in header) for label in classes
    )


def is_offsets(columns: list[str]) -> bool:
    return len(columns) == 2 and bool(re.search("start|begin", columns[0].lower())) and "end" in columns[1].lower()


def text_that_holds(case: Case, column: str) -> str | None:
    """The text column of which this column's cells are pieces, if there is one."""
    rows = some_of(case.train)
    rows = rows[rows[column] != ""]
    # The few names of classes may occur in the texts too.
    if case.looks[column].variety < 0.2 and case.metric != "word_jaccard":
        return None
    for text in case.train:
        if text != column and text in case.test and case.looks[text].words > case.looks[column].words:
            inside = [piece in whole for piece, whole in zip(rows[column], rows[text], strict=True)]
            if sum(inside) > 0.9 * len(inside):
                return text
    return None


def find_options(case: Case, inputs: list[str]) -> list[str]:
    """The columns that hold a choice's options."""
    lists = [column for column in inputs if fold_name(column) in ("options", "choices", "endings")]
    options = lists[:1] or [column for column in inputs if _OPTION.fullmatch(fold_name(column))]
    has_question = any(case.looks[column].is_text for column in inputs if column not in options)
    return options if has_question and (lists or len(options) > 1) else []
