"""Seeded, stratified folds that never split a group or a set of duplicate texts."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from outfold.config.schema import Competition, Folds
from outfold.console import note
from outfold.data.dataset import Dataset, Rows
from outfold.data.text import canonical
from outfold.errors import InputError
from outfold.files import digest, json_bytes, read_json, replace_set
from outfold.tables.checks import align, fault, require
from outfold.tables.reading import read_table
from outfold.tasks.labels import numbers

FORMAT = 1
_BINS = 4


def find_groups(rows: Rows, competition: Competition) -> np.ndarray:
    """A number for each set of rows tied by a duplicate text or the group column, whatever the file's order."""
    # Sorting the parts makes a pair a duplicate of its mirror image.
    texts = ["\0".join(sorted(map(canonical, (*text.parts, *text.options)))) for text in rows.texts]
    groups = pd.factorize(np.array(texts, object))[0]
    if column := competition.folds.group:
        require(rows.table, [column])
        cells = rows.table[column].map(canonical) if column in competition.text else rows.table[column]
        named = np.flatnonzero(cells != "")
        ends = (groups[named], len(rows) + pd.factorize(cells.iloc[named])[0])
        links = coo_array((np.ones(len(named), bool), ends), shape=(2 * len(rows),) * 2)
        groups = connected_components(links, directed=False)[1][groups]
    numbered = np.empty(len(rows), np.int64)
    numbered[rows.order] = pd.factorize(groups[rows.order])[0]
    return numbered


def _strata(data: Dataset) -> np.ndarray:
    """A number for each combination of classes and value bins, in the order of the first target."""
    strata = np.zeros(len(data.train), np.int64)
    for name, target in sorted(data.targets.items(), key=lambda pair: not pair[1].classes):
        values = data.train.labels[name]
        if not target.classes:
            bins = _BINS if len(data.targets) > 1 else 5 * _BINS
            edges = np.nanquantile(values, np.linspace(0, 1, bins + 1)[1:-1])
            values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        codes = np.unique(values, return_inverse=True)[1]
        strata = np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
    return strata


def assign(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal the groups, largest first, each to the fold that has least of its strata, then fewest rows.

    This is StratifiedGroupKFold's rule at a cost that stays small with a million groups.
    """
    members = np.split(strata[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    sizes, lowest = np.bincount(groups), np.full(len(members), strata.max())
    np.minimum.at(lowest, groups, strata)
    dealt = np.zeros((strata.max() + 1, count))
    totals, folds = np.zeros(count), np.empty(len(members), np.int64)
    for group in np.lexsort((np.random.default_rng(seed).random(len(members)), lowest, -sizes)):
        its = members[group]
        crowding = dealt[its].mean(0) if len(its) > 1 else dealt[its[0]]
        folds[group] = fold = (crowding + totals / len(strata)).argmin()
        np.add.at(dealt[:, fold], its, 1)
        totals[fold] += len(its)
    return folds[groups]


def ensure(path: Path, data: Dataset, groups: np.ndarray, settings: Folds) -> np.ndarray:
    """Each training row's fold. The file is made once; one without a record beside it is the user's own."""
    rows, record = data.train, path.with_suffix(".json")
    key = digest(rows.ids[rows.order].tolist(), groups[rows.order], settings.count, settings.seed)
    if path.exists():
        if not record.exists() or read_json(record).get("key") == key:
            return _read(path, rows, groups, settings.count)
        note(f"The ids, groups or fold settings have changed, so {path} is made again.")
    if groups.max() + 1 < settings.count:
        raise InputError(
            f"{rows.table.attrs['path']} has {groups.max() + 1} groups of rows that must stay together, too few for "
            f"{settings.count} folds. Lower folds.count, or check folds.group."
        )
    folds = assign(_strata(data), groups, settings.count, settings.seed)
    table = pd.DataFrame({"id": rows.ids, "fold": folds}).to_csv(index=False, lineterminator="\n")
    about = {"format": FORMAT, "key": key, **settings.model_dump()}
    replace_set({path: table.encode(), record: json_bytes(about)}, path.parent / "history")
    return folds


def _read(path: Path, rows: Rows, groups: np.ndarray, count: int) -> np.ndarray:
    table = align(read_table(path, ["id", "fold"]), "id", rows.ids, rows.name)
    require(table, ["fold"])
    folds = numbers(table, "fold")
    if (bad := ~np.isin(folds, range(count))).any():
        raise fault(table, "fold", bad, f"not one of 0 to {count - 1}. Correct it or folds.count.")
    if len(np.unique(folds)) < count:
        raise InputError(f"{path} leaves one of its {count} folds empty. Correct it or folds.count.")
    of_group = np.empty(groups.max() + 1)
    of_group[groups] = folds
    if (split := of_group[groups] != folds).any():
        problem = "in another fold than a row of its group or with its text. Move it, or delete the file."
        raise fault(table, "id", split, problem)
    return folds.astype(np.int64)
