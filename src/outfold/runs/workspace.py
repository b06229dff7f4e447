"""A competition in its folders, with its data and folds."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from outfold.config.loading import from_tables
from outfold.data.dataset import Dataset, Rows, load_dataset
from outfold.data.fold_files import Assignment, find_folds, write_folds
from outfold.data.groups import find_groups
from outfold.errors import InputError
from outfold.runs.folders import Folders
from outfold.runs.selection import Selection, select


class Workspace(Folders):
    """Takes the arguments of `Folders`. Nothing is read until asked.

    Example:
        space = Workspace("sample").with_member("idea", {"like": "tfidf", "c": 3})
        plan = Plan(space, space.select(members=["idea"]))
    """

    def with_member(self, name: str, settings: Mapping[str, Any]) -> Self:
        """This workspace as it would be with these keys added to `[members.<name>]`. No file changes."""
        members = dict(self.tables.get("members", {}))
        if not members and "extends" not in self.tables:  # The default member must stay.
            members = {key: own.model_dump(exclude_unset=True) for key, own in self.competition.members.items()}
        changed = copy(self)  # It shares the data and the folds, if they have been read.
        changed.tables = {**self.tables, "members": members | {name: {**members.get(name, {}), **settings}}}
        changed.competition = from_tables(changed.tables, self.toml)
        return changed

    @cached_property
    def data(self) -> Dataset:
        if not self.has_data() and self.competition.downloads:
            raise InputError(
                f"{self.folder / self.competition.files.train} does not exist. Add --download to fetch it, or "
                "point --input at the folder that holds the competition's folder."
            )
        return load_dataset(self.competition, self.folder)

    @cached_property
    def assignment(self) -> Assignment:
        """The stored folds or, where there are none that still hold, those that `store_folds` would write."""
        return find_folds(self.folds_file, self.data, self.competition)

    def store_folds(self) -> None:
        write_folds(self.folds_file, self.assignment, self.data.train)

    @property
    def folds(self) -> np.ndarray:
        return self.assignment.folds

    def groups_of(self, split: str) -> np.ndarray:
        if split == "train":
            return self.assignment.groups
        return find_groups(self.data.splits[split], self.competition, self.assignment.near)

    def held_out(self, selection: Selection) -> tuple[Rows, np.ndarray]:
        """The rows that have OOF predictions, and the fold of each."""
        rows = self.data.splits[selection.held_out]
        return rows, self.folds if selection.held_out == "train" else np.zeros(len(rows), int)

    def select(self, profile: str | None = None, members: Sequence[str] = ()) -> Selection:
        return select(self, profile, members)

    def submission(self, selection: Selection, suffix: str) -> Path:
        return self.submissions / f"{self.name}-{selection.name}{suffix}"
