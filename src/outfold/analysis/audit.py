"""What is worth knowing about the data before hours are spent on it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from outfold.config.schema import Target
from outfold.data.text import canonical
from outfold.runs.workspace import Workspace
from outfold.tasks import metrics

NEAR = 0.8  # The share of word pairs that near-duplicates have in common.
_BANDS = 6
_DRIFT_ROWS = 5000
_WORDS = 300  # Of each text.


def audit(space: Workspace) -> dict[str, str]:
    """Findings by check."""
    splits = space.data.splits
    rows = pd.concat(
        pd.DataFrame({"split": name, "id": its.ids, "text": [canonical(str(text)) for text in its.texts]})
        for name, its in splits.items()
    ).reset_index(drop=True)
    rows["same"], distinct = pd.factorize(rows["text"])
    copies = rows.assign(
        first=rows.groupby("same")["id"].transform("first"), of=rows.groupby("same")["split"].transform("first")
    )
    originals = rows.drop_duplicates("same").reset_index(drop=True)
    near = near_duplicates([" ".join(text.split(maxsplit=_WORDS)[:_WORDS]) for text in distinct])
    similar = originals.iloc[near[:, 1]].assign(
        first=originals["id"].to_numpy()[near[:, 0]], of=originals["split"].to_numpy()[near[:, 0]]
    )
    findings = {
        "duplicates": _describe(copies[copies.duplicated("same")], list(splits)),
        "near-duplicates": _describe(similar, list(splits)),
        "conflicting labels": _conflicts(space, rows[rows["split"] == "train"]),
    }
    train, test = (rows["text"][rows["split"] == name][_first_of_group(space, name)] for name in ("train", "test"))
    if (auc := drift(train, test)) is not None:
        chance = 0.55 + min(len(train), len(test)) ** -0.5
        verdict = "they differ, so OOF scores may not hold on test" if auc > chance else "they look alike"
        findings["train against test"] = f"AUC {auc:.2f} for telling them apart: {verdict}"
    return findings


def _first_of_group(space: Workspace, split: str) -> np.ndarray:
    """A classifier would know a group again, and so its file, with no drift at all."""
    table, competition = space.data.splits[split].table, space.competition
    column = competition.folds.group if competition.folds.group in table else competition.text[0]
    return (~table[column].duplicated() | (table[column] == "")).to_numpy()


def _describe(pairs: pd.DataFrame, splits: list[str]) -> str:
    parts = []
    for earlier, later in [*((name, name) for name in splits), *combinations(splits, 2)]:
        if len(found := pairs[(pairs["of"] == earlier) & (pairs["split"] == later)]):
            where = f"within {later}" if earlier == later else f"between {earlier} and {later}"
            parts.append(f"{len(found):,} {where} (such as {found['first'].iloc[0]} and {found['id'].iloc[0]})")
    return "; ".join(parts) or "none"


def _conflicts(space: Workspace, train: pd.DataFrame) -> str:
    parts = []
    for name, target in space.data.targets.items():
        values = pd.Series(space.data.train.labels[name], train.index)
        groups = values.groupby(train["same"])
        # Ratings of one text always differ a little.
        apart = groups.transform("max") - groups.transform("min") > (0 if target.classes else values.std())
        if apart.any():
            parts.append(f"{name} on {train['same'][apart].nunique():,} texts (such as {train['id'][apart].iloc[0]})")
    return "; ".join(parts) or "none"


def near_duplicates(texts: Sequence[str]) -> np.ndarray:
    """Pairs of rows, the earlier first. MinHash proposes them, so the time is linear and a rare pair is missed."""
    from outfold.data.ngrams import WIDTH, word_counts

    grams = (word_counts(texts, 2) > 0).astype(np.int32)
    rows = np.flatnonzero(np.diff(grams.indptr))
    if not len(rows):
        return np.empty((0, 2), int)
    random, proposed = np.random.default_rng(0), []
    for _ in range(_BANDS):
        lowest = [np.minimum.reduceat(random.permutation(WIDTH)[grams.indices], grams.indptr[rows]) for _ in range(3)]
        _, first, bucket = np.unique(np.ravel_multi_index(lowest, (WIDTH,) * 3), return_index=True, return_inverse=True)
        proposed.append(np.column_stack([rows[first[bucket]], rows]))
    pairs = np.concatenate(proposed)
    pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
    sizes = np.diff(grams.indptr)[pairs].sum(1)
    common = np.asarray(sparse.csr_matrix(grams[pairs[:, 0]].multiply(grams[pairs[:, 1]])).sum(1)).ravel()
    return pairs[common >= NEAR * (sizes - common)]


def drift(train: pd.Series, test: pd.Series) -> float | None:
    """Adversarial validation: the cross-validated AUC of a classifier of training against test texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    sides = [its.drop_duplicates() for its in (train, test[~test.isin(train)])]
    if min(map(len, sides)) < 30:
        return None
    sides = [its.sample(min(len(its), _DRIFT_ROWS), random_state=0) for its in sides]
    features = TfidfVectorizer(token_pattern=r"\S+", sublinear_tf=True).fit_transform(pd.concat(sides))
    is_test = np.repeat([0.0, 1.0], list(map(len, sides)))
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_predict(
        LogisticRegression(solver="liblinear"), features, is_test, cv=folds, method="decision_function"
    )
    return metrics.score(Target(kind="binary", metric="auc"), is_test, scores)
