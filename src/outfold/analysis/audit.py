"""What is worth knowing about the data before hours are spent on it."""

from itertools import combinations

import numpy as np
import pandas as pd

from outfold.data.duplicates import number_rows, same_rows
from outfold.data.text import words
from outfold.members.logistic import sparse_regression
from outfold.runs.workspace import Workspace
from outfold.tasks import metrics

_DRIFT_ROWS = 5000


def audit(space: Workspace) -> dict[str, str]:
    """Findings by check."""
    splits = space.data.splits
    texts = [text for split in splits.values() for text in split.texts]
    rows = pd.concat(pd.DataFrame({"split": name, "id": split.ids}) for name, split in splits.items())
    rows = rows.reset_index(drop=True).assign(same=same_rows(texts), alike=number_rows(texts))
    findings = {
        "duplicates": _describe(rows, "same", list(splits)),
        "near-duplicates": _describe(rows.drop_duplicates("same"), "alike", list(splits)),
        "conflicting labels": _conflicts(space, rows[rows["split"] == "train"]),
    }
    firsts = [rows["same"][rows["split"] == name][_first_of_group(space, name)] for name in ("train", "test")]
    sides = [side.drop_duplicates() for side in (firsts[0], firsts[1][~firsts[1].isin(firsts[0])])]
    if min(map(len, sides)) >= 30:
        # Back in the file's order, or the folds' shuffle could undo this one and cut a sorted file into its topics.
        chosen = (sorted(side.sample(min(len(side), _DRIFT_ROWS), random_state=0).index) for side in sides)
        auc = drift(*([" ".join(words(str(texts[row]))) or "-" for row in side] for side in chosen))
        chance = 0.55 + min(map(len, sides)) ** -0.5
        verdict = "they differ, so OOF scores may not hold on test" if auc > chance else "they look alike"
        findings["train against test"] = f"AUC {auc:.2f} for telling them apart: {verdict}"
    return findings


def _first_of_group(space: Workspace, split: str) -> np.ndarray:
    """A classifier would know a group again, and so its file, with no drift at all."""
    table, competition = space.data.splits[split].table, space.competition
    column = competition.folds.group if competition.folds.group in table else competition.text[0]
    return (~table[column].duplicated() | (table[column] == "")).to_numpy()


def _describe(rows: pd.DataFrame, number: str, splits: list[str]) -> str:
    """Count the rows that repeat an earlier row's `number`, by the files of the two."""
    first = rows.groupby(number)[["id", "split"]].transform("first")
    pairs = rows.assign(first=first["id"], of=first["split"])[rows.duplicated(number)]
    parts = []
    for earlier, later in [*((name, name) for name in splits), *combinations(splits, 2)]:
        if len(found := pairs[(pairs["of"] == earlier) & (pairs["split"] == later)]):
            where = f"within {later}" if earlier == later else f"between {earlier} and {later}"
            parts.append(f"{len(found):,} {where} (such as {found['first'].iloc[0]} and {found['id'].iloc[0]})")
    return "; ".join(parts) or "none"


def _conflicts(space: Workspace, train: pd.DataFrame) -> str:
    parts = []
    rows = space.data.train
    for name, task in space.data.targets.items():
        labels = pd.Series(task.shown(rows.labels[name], rows.inputs)).set_axis(train.index)
        groups = labels.groupby(train["same"])
        if task.head.gives_probabilities or task.classes:
            apart = groups.transform("nunique") > 1
        else:  # Ratings of one text always differ a little.
            apart = groups.transform("max") - groups.transform("min") > labels.std()
        if apart.any():
            parts.append(f"{name} on {train['same'][apart].nunique():,} texts (such as {train['id'][apart].iloc[0]})")
    return "; ".join(parts) or "none"


def drift(train: list[str], test: list[str]) -> float:
    """Adversarial validation: the cross-validated AUC of a classifier of training against test texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    features = TfidfVectorizer(token_pattern=r"\S+", sublinear_tf=True).fit_transform([*train, *test])
    is_test = np.repeat([0.0, 1.0], [len(train), len(test)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    with sparse_regression(1.0, is_yes_or_no=True) as model:
        scores = cross_val_predict(model, features, is_test, cv=folds, method="decision_function")
    return metrics.area_under_roc(is_test, scores)(np.ones(len(scores)))
