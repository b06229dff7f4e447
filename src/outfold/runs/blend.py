"""The blend stage: from the stored OOFs to a rule and a cross-fitted score for each target."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from outfold import console
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.ensemble.crossfit import Problem
from outfold.ensemble.rule import ByMember, Rule
from outfold.errors import InputError, OutfoldError
from outfold.files import digest, json_bytes, read_json, write
from outfold.runs import store
from outfold.runs.workspace import Selection, Workspace
from outfold.tasks import metrics

_VERSION = 1


def rule_of(summary: Mapping[str, Any]) -> Rule:
    return Rule(**{key: summary[key] for key in Rule.model_fields})


class Blend:
    def __init__(self, space: Workspace, selection: Selection, left_out: Mapping[str, str] | None = None) -> None:
        self.space, self.selection, self.left_out = space, selection, dict(left_out or {})
        names = [name for name in selection.profile.members if name not in self.left_out]
        self.members = {name: store.read(space, selection, name) for name in names}
        self.rows, self.folds = space.held_out(selection)
        self.targets = space.data.targets
        self.cross_fitted = selection.held_out == "train"
        self._held_out: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for name in self.targets:
            having = {member for member, its in self.part("oof").items() if name in its}
            pinned = {member for member, weight in selection.profile.weights.get(name, {}).items() if weight}
            if not having or pinned - having:
                error = OutfoldError if self.left_out else InputError
                absent = ", ".join(pinned - having or self.left_out or names)
                raise error(f"No submission can be made: {name} needs predictions from {absent}, and there are none.")

    def part(self, part: str) -> ByMember:
        return {name: stored.predictions.get(part, {}) for name, stored in self.members.items()}

    def problem(self, name: str) -> Problem:
        return Problem(name, self.targets[name], self.rows.labels[name], self.folds, self.part("oof"), self.rows.order)

    @cached_property
    def groups(self) -> np.ndarray:
        return self.space.groups_of(self.selection.held_out)

    @cached_property
    def tuned(self) -> dict[str, Any]:
        """By target: its `summary` and the rule of each of its `folds`. Kept until an input changes."""
        path = self.space.oof / "blends" / f"{self.selection.name}.json"
        key = digest(
            _VERSION,
            self.selection.profile.model_dump(),
            [(name, target.model_dump()) for name, target in self.targets.items()],
            {name: stored.predictions for name, stored in self.members.items()},
            [rows.labels for rows in self.space.data.splits.values()],
            (self.folds, self.groups),
        )
        try:
            if (kept := read_json(path))["key"] == key:
                return kept["targets"]
        except (FileNotFoundError, InputError):
            pass
        tuned = {}
        with console.progress("blending", len(self.targets)) as advance:
            for name in self.targets:
                tuned[name] = self._tune(name)
                advance(1)
        write(path, json_bytes({"key": key, "targets": tuned}))
        return tuned

    def summary(self, name: str) -> dict[str, Any]:
        return self.tuned[name]["summary"]

    def held_out(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The blend's values and answers on the OOF rows, cross-fitted where there are folds."""
        if name not in self._held_out:
            self._held_out[name] = self.problem(name).apply([Rule(**rule) for rule in self.tuned[name]["folds"]])
        return self._held_out[name]

    def answers(self, part: str) -> dict[str, np.ndarray]:
        predictions = self.part(part)
        return {name: rule_of(self.summary(name)).answers(name, its, predictions) for name, its in self.targets.items()}

    def quick_answers(self, name: str, members: list[str]) -> np.ndarray:
        """Cross-fitted answers of some members, with least-squares weights and the best threshold."""
        problem = self.problem(name).only(members)
        return problem.apply(problem.fold_rules() if self.cross_fitted else [problem.tune()])[1]

    def _tune(self, name: str) -> dict[str, Any]:
        problem, profile = self.problem(name), self.selection.profile
        target, truth = problem.target, problem.truth
        rule = problem.tune(profile)
        rules = problem.fold_rules(profile) if self.cross_fitted else [rule]
        values, answers = problem.apply(rules)
        summary = {"metric": target.metric, **self._scores(problem, rule, values, answers), "interval": None}
        if self.cross_fitted:
            summary["interval"] = interval(resampled_scores(target, truth, self.groups, answers))
        summary |= {"baseline": metrics.baseline(target, truth), **rule.model_dump(mode="json"), "members": {}}
        for member in rule.weights:
            alone = problem.only([member])
            scores = self._scores(
                alone, alone.tune(), alone.predictions[member][name], self.quick_answers(name, [member])
            )
            summary["members"][member] = scores
        return {"summary": summary, "folds": [its.model_dump(mode="json") for its in rules]}

    def _scores(self, problem: Problem, rule: Rule, values: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        name, target, truth = problem.name, problem.target, problem.truth
        scores = {"cv": metrics.score(target, truth, answers) if self.cross_fitted else None, "dev": None}
        dev, predictions = self.space.data.splits.get("dev"), self.part("dev")
        if dev and all(predictions[member] for member in rule.members()) and not np.isnan(dev.labels[name]).all():
            scores["dev"] = metrics.score(target, dev.labels[name], rule.answers(name, target, predictions))
        if target.kind == "binary":
            said = answers if metrics.wants_labels(target) else values >= 0.5
            scores |= {
                metric: metrics.score(target, truth, said, metric) for metric in ("accuracy", "precision", "recall")
            }
            scores["auc"] = metrics.score(target, truth, values, "auc")
        return scores
