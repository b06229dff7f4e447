"""Tuning a rule, and scoring it only on rows that it was not tuned on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.config import Profile
from outfold.ensemble import decisions
from outfold.ensemble.choosing import Contest, first_arguments
from outfold.ensemble.rule import ByMember, Rule, take
from outfold.ensemble.scorer import Scorer
from outfold.tasks import Task
from outfold.tasks.ragged import concatenate, flat, has_label

_MOST_ROWS = 50_000  # More would not move a threshold.
_MOST_NUMBERS = 400_000  # Of one member's predictions. More would not move a dozen weights.
_MOST_TARGETS = 12  # With more, a search for each would take minutes and gain nothing that could be proved.


@dataclass(frozen=True)
class Problem:
    """One target of one blend."""

    scorer: Scorer
    folds: np.ndarray
    predictions: ByMember
    order: np.ndarray  # The rows by id, so that the order of a file changes nothing.

    @property
    def task(self) -> Task:
        return self.scorer.task

    def tune(self, profile: Profile | None = None, without: int = -1) -> Rule:
        """The rule for all rows but fold `without`. With no profile it is least squares, found without a search."""
        name = self.task.name
        members = sorted(member for member, values in self.predictions.items() if name in values)
        rows = self.order[((self.folds != without) & has_label(self.scorer.truth))[self.order]]
        if not len(rows):
            return Rule(weights=dict.fromkeys(members, 1 / len(members)), arguments=first_arguments(self.task))
        thorough = profile is not None and max(map(len, self.predictions.values())) <= _MOST_TARGETS
        problem = self if thorough else self.only(members)
        numbers_a_row = flat(self.predictions[members[0]][name]).size / len(self.folds)
        rows = _at_most(rows, min(_MOST_ROWS, int(2 * _MOST_NUMBERS / numbers_a_row) + 100))
        few = _at_most(rows, int(_MOST_NUMBERS / numbers_a_row) + 100)
        contest = problem._contest(few)
        if profile and name in profile.weights:
            rule = contest.weighted(np.array([profile.weights[name].get(member, 0.0) for member in members]))
        elif profile and thorough:
            rule = contest.best_weights()
            rule = rule if name in profile.thresholds else contest.with_stacker(rule)
        else:
            rule = contest.least_squares()
        if profile:
            rule = contest.with_arguments(rule)
            if name in profile.thresholds:
                return rule.changed(decision={"threshold": profile.thresholds[name]})
        if not self.task.decides:
            return rule
        contest = contest if len(few) == len(rows) else problem._contest(rows)
        return rule.changed(decision=decisions.tune(contest.scorer, contest.values(rule), thorough))

    def _contest(self, rows: np.ndarray) -> Contest:
        return Contest(self.scorer.take(rows), take(dict(sorted(self.predictions.items())), rows), self.folds[rows])

    def fold_rules(self, profile: Profile | None = None) -> list[Rule]:
        """For each fold, the rule tuned on the others. Every choice is made inside, the stacker's too."""
        return [self.tune(profile, fold) for fold in range(self.folds.max() + 1)]

    def apply(self, rules: Sequence[Rule]) -> tuple[Any, Any]:
        """Each row's blended value and answer, by its own fold's rule."""
        places, values, answers = [], [], []
        for fold, rule in enumerate(rules):
            places.append(rows := np.flatnonzero(self.folds == fold))
            used, table = self if rule.stacker else self.only(list(rule.members())), self.scorer.table.iloc[rows]
            values.append(rule.values(self.task, take(used.predictions, rows), table))
            answers.append(self.task.decide(values[-1], rule.decision, table))
        back = np.argsort(np.concatenate(places))
        return concatenate(values)[back], concatenate(answers)[back]

    def quick_answers(self, members: Sequence[str]) -> Any:
        """Some members' answers under least squares: cross-fitted, unless all rows are in one fold."""
        problem = self.only(members)
        return problem.apply(problem.fold_rules() if self.folds.any() else [problem.tune()])[1]

    def only(self, members: Sequence[str]) -> "Problem":
        name = self.task.name
        return replace(self, predictions={member: {name: self.predictions[member][name]} for member in members})


def _at_most(rows: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, count, replace=False) if len(rows) > count else rows
