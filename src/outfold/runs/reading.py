"""All that one member reads of the data, as the subsets of its jobs."""

import numpy as np
import pandas as pd

from outfold.data.dataset import Rows
from outfold.data.duplicates import same_rows
from outfold.data.groups import Twins
from outfold.data.more_rows import read_labelled, read_unlabelled
from outfold.data.text import Text
from outfold.files import digest
from outfold.runs.job import Subset
from outfold.runs.member_inputs import by_id, row_hashes
from outfold.runs.model_factory import ModelFactory
from outfold.runs.row_weights import column_weights
from outfold.runs.workspace import Workspace


class Splits:
    """The files of rows, by name: train, dev, test, and those that members add. Each is read once for all members."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.sources = space, dict(space.data.splits)  # In each file's order, with its labels.
        self.by_id = {name: by_id(rows) for name, rows in self.sources.items()}
        self._twins: dict[tuple[str, str], Twins] = {}

    def add(self, file: str, labelled: bool) -> str:
        """Read one more file, and return the name of its split."""
        name, space = f"{'extra' if labelled else 'unlabelled'} ({file})", self.space
        if name not in self.sources:
            read = read_labelled if labelled else read_unlabelled
            self.sources[name] = read(space.competition, space.data, space.data_file(file))
            self.by_id[name] = by_id(self.sources[name])
        return name

    def apart(self, split: str, scored: dict[str, np.ndarray]) -> np.ndarray:
        """Mark the rows of `split` that share no text or group with the rows that `scored` marks in other splits."""
        rows, space = np.ones(len(self.sources[split]), bool), self.space
        for other, marks in scored.items():
            if (other, split) not in self._twins:
                near = space.assignment.near or split != "dev"  # Stored jobs chose their dev rows as the folds did.
                self._twins[other, split] = Twins(self.sources[other], self.sources[split], space.competition, near)
            rows &= ~self._twins[other, split].of(marks)
        return rows


class Reading:
    """Making it checks the member's columns in train, dev and test, and `include` does so in one more split."""

    def __init__(self, factory: ModelFactory, splits: Splits) -> None:
        self.factory, self._splits = factory, splits
        self.split_keys: dict[str, str] = {}
        self._hashes: dict[str, np.ndarray] = {}
        for split in splits.space.data.splits:
            self.include(split)
        train, settings = splits.by_id["train"], factory.settings
        self._weights = {"train": column_weights(settings, train.inputs)}
        self._same_rows = same_rows(self._texts(train)) if settings.drop_duplicates else None

    def include(self, split: str) -> None:
        if split in self._hashes:
            return
        source, rows = self._splits.sources[split], self._splits.by_id[split]
        if self.factory.needed("column"):
            self._hashes[split] = row_hashes(self.factory.settings, self.factory.texts(rows), rows)
        else:
            self._hashes[split] = source.hashes[source.order]
        self.split_keys[split] = digest(self._hashes[split])

    def include_labelled(self, split: str) -> None:
        """A file of extra rows, which may have the member's weight column too."""
        self.include(split)
        if self.factory.settings.weight_column in (table := self._splits.by_id[split].inputs):
            self._weights[split] = column_weights(self.factory.settings, table)

    def _texts(self, rows: Rows) -> list[Text]:
        return self.factory.texts(rows) if self.factory.needed("column") else rows.texts

    def _places(self, split: str, chosen: np.ndarray | None) -> np.ndarray:
        """From marks on the rows in the file's order to their places by id."""
        source = self._splits.sources[split]
        return np.arange(len(source)) if chosen is None else np.flatnonzero(chosen[source.order])

    def to_predict(self, split: str, chosen: np.ndarray | None = None) -> Subset:
        rows = self._places(split, chosen)
        return Subset(split, rows, digest(self._hashes[split][rows], {}))

    def to_learn(self, split: str, chosen: np.ndarray | None = None) -> Subset:
        source, rows = self._splits.sources[split], self._places(split, chosen)
        if split == "train" and self._same_rows is not None:
            rows = rows[~pd.Series(self._same_rows[rows]).duplicated().to_numpy()]
        in_file = source.order[rows]
        texts = [source.first_texts[row] for row in in_file]
        targets = self.factory.targets
        labels = {name: task.as_prediction(source.labels[name][in_file], texts) for name, task in targets.items()}
        key = digest(self._hashes[split][rows], labels)
        if (weights := self._weights.get(split)) is None:
            return Subset(split, rows, key, labels)
        return Subset(split, rows, digest(key, weights[rows]), labels, weights[rows])
