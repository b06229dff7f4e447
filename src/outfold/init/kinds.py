"""From the label columns to targets: each one's kind, its metric, and what counts as no label."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from outfold.errors import InputError, suggest
from outfold.init import evidence
from outfold.init.case import Case
from outfold.init.columns import as_numbers, is_blank, some_of
from outfold.init.roles import is_offsets, text_that_holds
from outfold.tables.cells import NO_NUMBER, NOT_AVAILABLE, list_style, numbers, plain_label, split_list
from outfold.tasks import KINDS
from outfold.tasks.classes import BITS

_MOST_LEVELS = 12
_MANY_COLUMNS = 3
_SET_METRICS = ("jaccard", "micro_f1")
_RATING = re.compile("score|grade|rating|stars|level", re.IGNORECASE)


@dataclass
class Target:
    name: str
    columns: list[str]
    kind: str
    usual_metric: str  # Where the user names none.
    reason: str
    signal: np.ndarray  # (rows, outputs): the labels as numbers, for the quick model.
    keys: dict[str, Any] = field(default_factory=dict)
    text: str | None = None  # The column that must be the first text.


def check_metric(metric: str | None) -> None:
    if metric and ":" not in metric and not any(task.built_in_metric(metric) for task in KINDS.values()):
        known = dict.fromkeys(name.replace("@K", "@3") for task in KINDS.values() for name in task.metrics)
        raise InputError(f"'{metric}' is not a metric. {suggest(metric, known)}")


def suits(kind: str, metric: str | None) -> bool:
    return bool(metric and KINDS[kind].built_in_metric(metric))


def find_targets(case: Case, columns: list[str], options: list[str], texts: list[str]) -> list[Target]:
    """`texts` are the text columns, the longest first."""
    if is_offsets(columns):
        start, end = (as_numbers(case.train[column]).to_numpy() for column in columns)
        signal = np.log1p(np.abs(end - start))[:, None]
        keys = {"columns": columns}
        return [Target("span", columns, "span", "word_jaccard", "offsets into the text", signal, keys, texts[0])]
    if together := _columns_together(case, columns):
        return [together]
    targets = []
    for column in columns:
        missing = _placeholders(case, column)
        cells = case.train[column].mask(case.train[column].map(plain_label).isin(missing), "")
        target = _of_tokens(case, column) if len(columns) == 1 and not options else None
        target = target or _one_column(case, cells, options, texts, alone=len(columns) == 1)
        if missing:
            target.keys["missing"] = [*missing, *sorted(set(case.train[column][is_blank(case.train[column])]) - {""})]
        targets.append(target)
    return targets


def _placeholders(case: Case, column: str) -> list[str]:
    """The value that fills the test file's label column, if it marks unlabelled rows in the training file too."""
    values = set(map(plain_label, case.test[column].unique())) if column in case.test else set()
    labels = set(map(plain_label, case.train[column].unique()))
    if len(values) != 1 or not values <= labels & {"-1", "?", "-", "-100", "-999"}:
        return []
    others = as_numbers(pd.Series(sorted(labels - values), dtype=str))
    # In -1 and 1, or in -1, 0 and 1 with -1 as common as the rest, -1 is a class.
    share = case.train[column].map(plain_label).isin(values).mean()
    return sorted(values) if len(others) > 1 and not (others < 0).any() and share < 0.25 else []


def _sample_cells(case: Case, columns: list[str]) -> pd.Series:
    """What the sample has where these columns' answers go."""
    if case.sample is None:
        return pd.Series([], dtype=str)
    own = [column for column in columns if column in case.sample] or case.sample.columns[-1:]
    return pd.concat([case.sample[column].head(1000) for column in own])


def _wants_fractions(case: Case, columns: list[str]) -> bool:
    return bool(_sample_cells(case, columns).str.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?").any())


def _columns_together(case: Case, columns: list[str]) -> Target | None:
    """Several columns of 0 and 1, or of fractions, as one target."""
    if len(columns) < 2 or any(case.looks[column].numeric < 1 for column in columns):
        return None
    values = np.column_stack([as_numbers(case.train[column]) for column in columns])
    unknown = np.isnan(values)
    known = values[~unknown.any(1)]
    if (unknown.any(1) != unknown.all(1)).any() or known.min() < 0 or known.max() > 1:
        return None
    metric, keys, is_hard = case.metric, {"columns": columns}, bool((known % 1 == 0).all())
    name = next(name for name in ("labels", "label_set", "all_labels") if name not in case.train)
    fractions = _wants_fractions(case, columns)
    if np.allclose(known.sum(1), 1, atol=0.02) and (not metric or ":" in metric or suits("one_hot", metric)):
        usual = "accuracy" if is_hard and case.sample is not None and not fractions else "log_loss"
        return Target(name, columns, "one_hot", usual, "they sum to 1 on every row", values, keys)
    is_wanted = metric in _SET_METRICS or len(columns) >= _MANY_COLUMNS
    if is_wanted and (suits("multilabel", metric) or metric == "auc" or (is_hard and (not metric or ":" in metric))):
        reason = f"{len(columns)} columns from 0 to 1, with {known.sum(1).mean():.1f} labels a row"
        return Target(name, columns, "multilabel", "mean_auc" if fractions else "macro_f1", reason, values, keys)
    return None


def _of_tokens(case: Case, column: str) -> Target | None:
    """A tag for each word, or a piece of the text."""
    rows, cells = some_of(case.train), case.train[column]
    style = list_style(rows[column])
    counts = np.array([len(split_list(cell, style)) for cell in rows[column]])
    shared = [name for name in case.train if name != column and name in case.test and counts.mean() > 2]
    for words in sorted(shared, key=lambda name: list_style(rows[name]) == "a b"):  # True lists before plain texts.
        words_style = list_style(rows[words])
        lists = [split_list(cell, words_style) for cell in rows[words]]
        is_varied = len({item for own in lists[:200] for item in own}) > 2  # Not a list of flags.
        if is_varied and np.mean(counts == list(map(len, lists))) > 0.95 and _has_few_tags(rows[column], style):
            has_entities = rows[column].str.contains(r"\b[BI]-").any()
            usual, signal = "entity_f1" if has_entities else "accuracy", np.zeros((len(cells), 1))
            return Target(column, [column], "tags", usual, f"one for each item of {words}", signal, text=words)
    if text := text_that_holds(case, column):
        share = (cells.str.len() / case.train[text].str.len().clip(lower=1)).to_numpy(float)[:, None]
        return Target(column, [column], "span", "word_jaccard", f"each is a piece of {text}", share, text=text)
    return None


def _has_few_tags(cells: pd.Series, style: str) -> bool:
    tags = [tag for cell in cells for tag in split_list(cell, style)]
    return len(set(tags)) < max(20, len(tags) / 20)


def _one_column(case: Case, cells: pd.Series, options: list[str], texts: list[str], alone: bool) -> Target:
    column, metric = str(cells.name), case.metric
    counts = cells.map(plain_label).value_counts()
    counts = counts[~counts.index.str.lower().isin(NOT_AVAILABLE)]
    values = as_numbers(counts.index.to_series())
    is_none = counts.index.str.lower().isin(NO_NUMBER)
    numeric = values.notna().any() and (values.notna() | is_none).all()
    if numeric:
        counts, values = counts[~is_none], values[~is_none]
    labels, fractions = sorted(counts.index), _wants_fractions(case, [column])
    by_class = alone and case.sample is not None and column not in case.sample and len(case.sample.columns) > 2
    answers = [cell.split() for cell in _sample_cells(case, [column]).head(1) if cell not in labels]
    ranks = len(answers[0]) if answers and len(answers[0]) > 1 and set(answers[0]) <= {*labels, *options} else 0
    of_classes = f"map@{ranks}" if ranks else "log_loss" if by_class else "accuracy"

    def target(kind: str, usual: str, reason: str, **keys: Any) -> Target:
        as_value = numeric and kind in ("regression", "binary")
        signal = as_numbers(cells).to_numpy()[:, None] if as_value else evidence.indicators(cells)
        return Target(column, [column], kind, usual, reason, signal, keys)

    if options and alone and (not numeric or (values % 1 == 0).all()):
        from_one = numeric and values.min() == 1 and values.max() == len(options) > 1
        keys = {"classes": list(range(1, len(options) + 1))} if from_one else {}
        return target("choice", of_classes, f"it picks one of {', '.join(options)}", options=options, **keys)
    if (not numeric or metric in (*_SET_METRICS, "macro_f1")) and (sets := _label_sets(case, cells, labels)):
        return sets
    has_strays = not numeric and values.notna().sum() > 2 and counts[values.isna()].sum() < 0.05 * counts.sum()
    if has_strays and not suits("multiclass", metric):
        numbers(case.train, column)  # Refuses the first cell that is no number, by its line.
    if len(labels) == 2 and not by_class and not ranks and not (numeric and suits("regression", metric)):
        if all(label.lower() in BITS for label in labels):
            return target("binary", "auc" if fractions else "f1", f"it is {' or '.join(labels)}")
        classes = sorted(labels, key=values.get) if numeric else labels
        return target("binary", "auc" if fractions else "accuracy", "it has two classes", classes=classes)
    if not numeric or by_class or ranks:
        return target("multiclass", of_classes, f"it has {len(labels)} classes")
    whole = bool((values % 1 == 0).all())
    if not whole and values.between(0, 1).all() and metric in ("auc", "mean_auc", "log_loss"):
        return target("binary", "auc", f"fractions from 0 to 1, scored by {metric}")
    if whole and suits("multiclass", metric):
        return target("multiclass", of_classes, f"{len(labels)} whole numbers, scored by {metric}")
    seen = values if case.dev is None or column not in case.dev else pd.concat([values, as_numbers(case.dev[column])])
    bounds = [int(np.floor(seen.min())), int(np.ceil(seen.max()))]
    if metric or not whole or fractions:
        return target("regression", "rmse", f"{len(labels):,} different numbers", range=bounds)
    # Whole numbers may be amounts, or just the names of classes.
    is_pair = len(texts) > 1 and len(labels) == 3  # As in entailment.
    order = None if is_pair else _is_ordered(case, as_numbers(cells), texts[0])
    if is_pair or (order is False and not _RATING.search(column)):
        reason = "three classes of a pair of texts" if is_pair else "neighbouring numbers have no more alike texts"
        return target("multiclass", "accuracy", reason)
    if len(labels) > _MOST_LEVELS:
        return target("regression", "rmse", f"{len(labels):,} different whole numbers", range=bounds)
    if _RATING.search(column):
        return target("regression", "qwk", f"a rating with {len(labels)} levels", range=bounds)
    raise InputError(
        f"{case.train.attrs['path']}: {column} has {len(labels)} whole numbers from {bounds[0]} to {bounds[1]}, which "
        "may be classes or levels. Give the leaderboard's metric, such as --metric accuracy, macro_f1, qwk or rmse."
    )


def _is_ordered(case: Case, values: pd.Series, text: str) -> bool | None:
    """Whether the quick model's mistakes fall on near numbers. None where it learns too little to tell."""
    known = np.flatnonzero(values.notna())
    rows = known[evidence.some_rows(len(known))]
    levels, truth = np.unique(values.iloc[rows], return_inverse=True)
    if len(levels) > len(rows) / 10:
        return None
    trial = evidence.Trial(case.train.iloc[rows], np.eye(len(levels))[truth])
    predicted = trial.predictions([text])
    if trial.gain(predicted, np.zeros_like(predicted)).sureness < 3:
        return None
    first, second = np.triu_indices(len(levels), 1)
    alike = np.corrcoef(predicted.T)[first, second]
    return bool(np.corrcoef(second - first, alike)[0, 1] < -0.6)


def _label_sets(case: Case, cells: pd.Series, labels: list[str]) -> Target | None:
    """Several names in a cell, if a few names in many combinations explain the cells."""
    style = list_style(labels, separators=True)
    sets = {label: split_list(label, style) for label in labels}
    names = pd.Series([name for own in sets.values() for name in own], dtype=str).value_counts()
    is_said = case.metric == "jaccard" or style[0] == "[" or "\n" in style
    if max(map(len, sets.values()), default=0) < 2 or not (is_said or len(labels) >= 1.5 * len(names)):
        return None
    column, common = str(cells.name), names.index[:20]
    signal = np.array([[name in sets.get(cell, ()) for name in common] for cell in cells], float)
    reason = f"its cells combine {len(names)} names in {len(labels):,} ways"
    return Target(column, [column], "multilabel", "micro_f1", reason, signal)
