"""Tuning a rule, and scoring it only on rows that it was not tuned on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.config.schema import Profile, Target
from outfold.ensemble import decisions, stacker, weights
from outfold.ensemble.rule import ByMember, Rule, take
from outfold.tasks.metrics import as_prediction

_MOST_ROWS = 50_000  # More would not move a dozen weights.


@dataclass(frozen=True)
class Problem:
    """One target of one blend."""

    name: str
    target: Target
    truth: np.ndarray
    folds: np.ndarray
    predictions: ByMember
    order: np.ndarray  # The rows by id, so that the order of a file changes nothing.

    def tune(self, profile: Profile | None = None, without: int = -1) -> Rule:
        """The rule for all rows but fold `without`. With no profile it is found without Optuna or the stacker."""
        name, target = self.name, self.target
        rows = self.order[((self.folds != without) & ~np.isnan(self.truth))[self.order]]
        members = sorted(member for member, its in self.predictions.items() if name in its)
        if not len(rows):
            return Rule(weights=dict.fromkeys(members, 1 / len(members)))
        if len(rows) > _MOST_ROWS:
            rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
        truth, predictions = self.truth[rows], take(dict(sorted(self.predictions.items())), rows)
        stacked = np.stack([predictions[member][name] for member in members])
        chosen = None
        if profile is None:
            found = weights.least_squares(stacked, as_prediction(target, truth))
        elif name in profile.weights:
            found = weights.normalised(np.array([profile.weights[name].get(member, 0.0) for member in members]))
        else:
            found = weights.tune(target, truth, stacked)
            if name not in profile.thresholds and stacker.wins(name, target, truth, predictions, self.folds[rows]):
                chosen = stacker.fit(name, target, truth, predictions)
        rule = Rule(weights=dict(zip(members, found.tolist(), strict=True)), stacker=chosen)
        if profile and name in profile.thresholds:
            return rule.model_copy(update={"threshold": profile.thresholds[name]})
        decide = decisions.tune if profile else decisions.quick
        return rule.model_copy(update=decide(target, truth, rule.values(name, target, predictions)))

    def fold_rules(self, profile: Profile | None = None) -> list[Rule]:
        """For each fold, the rule tuned on the others. Every choice is made inside, the stacker's too."""
        return [self.tune(profile, fold) for fold in range(self.folds.max() + 1)]

    def apply(self, rules: Sequence[Rule]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's blended value and answer, by its own fold's rule."""
        places = [np.flatnonzero(self.folds == fold) for fold in range(len(rules))]
        values = [
            rule.values(self.name, self.target, take(self.predictions, rows))
            for rule, rows in zip(rules, places, strict=True)
        ]
        answers = [rule.decide(self.target, value) for rule, value in zip(rules, values, strict=True)]
        back = np.argsort(np.concatenate(places))
        return np.concatenate(values)[back], np.concatenate(answers)[back]

    def only(self, members: Sequence[str]) -> "Problem":
        chosen = {member: {self.name: self.predictions[member][self.name]} for member in members}
        return Problem(self.name, self.target, self.truth, self.folds, chosen, self.order)
