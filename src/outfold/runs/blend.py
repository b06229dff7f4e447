"""The blend stage: from the stored OOFs to a rule and a cross-fitted score for each target."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from outfold.config import Competition
from outfold.console import note
from outfold.data.dataset import Rows
from outfold.ensemble.crossfit import Problem
from outfold.ensemble.rule import ByMember, Rule
from outfold.ensemble.scorer import Scorer
from outfold.ensemble.summary import Dev, tune_blend
from outfold.errors import InputError, OutfoldError, TrainingError
from outfold.files import digest, is_writable, json_bytes, read_json, write
from outfold.runs import store
from outfold.runs.provenance import member_entries
from outfold.runs.results import Results
from outfold.runs.workspace import Selection, Workspace
from outfold.tasks import Values

_VERSION = 3


def reading(competition: Competition) -> dict[str, Any]:
    """The settings that say how a file of rows is read."""
    others = {"targets", "members", "profiles", "published", "downloads"}
    return competition.model_dump(mode="json", exclude=others, exclude_unset=True)  # An `id` left out is optional.


class Blend:
    """The selection's current predictions, but for the members `left_out`, which are given with their causes."""

    def __init__(
        self,
        space: Workspace,
        selection: Selection,
        left_out: Mapping[str, str] | None = None,
        members: Mapping[str, store.Stored] | None = None,  # Predictions that are in hand already.
    ) -> None:
        self.space, self.selection, self.left_out = space, selection, dict(left_out or {})
        names = [name for name in selection.profile.members if name not in self.left_out]
        self.members = dict(members or {})
        results = Results(space, selection)
        for name in (name for name in names if name not in self.members):
            try:
                self.members[name] = results.read(name)
            except TrainingError as error:
                self.left_out[name] = str(error)
                note(f"{name} is left out: {error}")
        self.rows, self.folds = space.held_out(selection)
        self.targets = space.data.targets
        self.cross_fitted = selection.held_out == "train"
        self._held_out: dict[str, tuple[Any, Any]] = {}
        for name in self.targets:
            having = {member for member, values in self.part("oof").items() if name in values}
            pinned = {member for member, weight in selection.profile.weights.get(name, {}).items() if weight}
            if not having or pinned - having:
                kind = OutfoldError if self.left_out else InputError
                absent = ", ".join(pinned - having or self.left_out or names)
                raise kind(f"No submission can be made: {name} needs predictions from {absent}, and there are none.")

    def part(self, part: str) -> ByMember:
        """Each member's predictions for "oof", "dev" or "test"."""
        return {name: stored.predictions.get(part, {}) for name, stored in self.members.items()}

    @cached_property
    def groups(self) -> np.ndarray:
        return self.space.groups_of(self.selection.held_out)

    def scorer(self, name: str) -> Scorer:
        task, cells = self.targets[name], self.rows.inputs
        if task.unit == "row" and not task.own_functions():  # It reads none, and tuning takes rows hundreds of times.
            cells = cells[[]]
        return Scorer(task, self.rows.labels[name], cells, self.groups)

    def problem(self, name: str) -> Problem:
        return Problem(self.scorer(name), self.folds, self.part("oof"), self.rows.order)

    @cached_property
    def tuned(self) -> dict[str, Any]:
        """What `tune_blend` found. It is kept until an input changes."""
        path = self.space.oof / "blends" / f"{self.selection.name}.json"
        key = digest(
            _VERSION,
            self.selection.profile.model_dump(),
            [(name, task.model_dump()) for name, task in self.targets.items()],
            [function.digest for task in self.targets.values() for function in task.own_functions().values()],
            {name: stored.predictions for name, stored in self.members.items()},
            [(rows.labels, self._cells_read(rows)) for rows in self.space.data.splits.values()],
            (self.folds, self.groups),
        )
        with suppress(FileNotFoundError, InputError, KeyError, TypeError):
            if (kept := read_json(path))["key"] == digest(key, kept["tuned"]):  # The key is its checksum too.
                return kept["tuned"]
        tuned = tune_blend({name: self.problem(name) for name in self.targets}, self.selection.profile, self._dev())
        if is_writable(path):
            write(path, json_bytes({"key": digest(key, tuned), "tuned": tuned}))
        return tuned

    def provenance(self) -> dict[str, Any]:
        """For the submission's JSON: what `predict` needs to treat new rows as the test rows were treated."""
        records = {name: stored.record for name, stored in self.members.items()}
        functions = [function for task in self.targets.values() for function in task.own_functions().values()]
        return {
            "reading": reading(self.space.competition),
            "functions": {function.reference: function.digest for function in functions},
            "members": member_entries(self.space, records),
        }

    def _cells_read(self, rows: Rows) -> Any:
        """A user's own function may read any column."""
        return rows.inputs.to_numpy().tolist() if any(task.own_functions() for task in self.targets.values()) else None

    def _dev(self) -> Dev | None:
        if (dev := self.space.data.splits.get("dev")) is None:
            return None
        ungrouped = np.arange(len(dev))  # Dev scores get no interval.
        scorers = {name: Scorer(task, dev.labels[name], dev.inputs, ungrouped) for name, task in self.targets.items()}
        return Dev(scorers, self.part("dev"))

    def summary(self, name: str) -> dict[str, Any]:
        return self.tuned["targets"][name]["summary"]

    @property
    def overall(self) -> dict[str, Any] | None:
        """The mean score of several targets that share a metric."""
        return self.tuned["overall"]

    def held_out(self, name: str) -> tuple[Any, Any]:
        """The blend's values and answers on the OOF rows, cross-fitted where there are folds."""
        if name not in self._held_out:
            rules = [Rule(**rule) for rule in self.tuned["targets"][name]["folds"]]
            self._held_out[name] = self.problem(name).apply(rules)
        return self._held_out[name]

    def answers(self, split: str) -> Values:
        """The submission's ensemble on "dev" or "test"."""
        predictions, table = self.part(split), self.space.data.splits[split].inputs
        rules = {name: Rule.of(self.summary(name)) for name in self.targets}
        return {name: rules[name].answers(task, predictions, table) for name, task in self.targets.items()}
