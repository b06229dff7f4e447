"""Choosing how to blend. Each way must prove itself against the simpler one before it, or give way."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.ensemble import decisions, stacker
from outfold.ensemble.product import likeliest_exponents
from outfold.ensemble.rule import ByMember, Rule, log_odds, quantiles_of, ranked
from outfold.ensemble.scorer import Scorer
from outfold.ensemble.search import search
from outfold.ensemble.weights import least_squares, normalised
from outfold.tasks import Task
from outfold.tasks.ragged import Ragged

_TRIALS = 16


def first_arguments(task: Task) -> dict[str, float]:
    """Where tuning the user's post-processing starts: at the function's defaults, or else mid-range."""
    parameters = task.own_functions()["postprocess"].parameters if task.postprocess else {}
    defaults = {key: own.default for key, own in parameters.items() if own.default is not inspect.Parameter.empty}
    return {key: defaults.get(key, (low + high) / 2) for key, (low, high) in task.postprocess_ranges.items()}


@dataclass(frozen=True)
class Contest:
    """The labelled rows on which blends of some members compete."""

    scorer: Scorer
    predictions: ByMember
    folds: np.ndarray

    @property
    def task(self) -> Task:
        return self.scorer.task

    @property
    def members(self) -> list[str]:
        return [member for member, values in self.predictions.items() if self.task.name in values]

    def weighted(self, weights: np.ndarray) -> Rule:
        named = dict(zip(self.members, normalised(weights).tolist(), strict=True))
        return Rule(weights=named, arguments=first_arguments(self.task))

    def values(self, rule: Rule) -> Any:
        return rule.values(self.task, self.predictions, self.scorer.table)

    def answers(self, rule: Rule) -> Any:
        return decisions.best_answers(self.scorer, self.values(rule))

    def gain(self, rule: Rule) -> float:
        return self.scorer.gain(self.answers(rule))

    def better(self, challenger: Rule, holder: Rule) -> Rule:
        return challenger if self.scorer.proves(self.answers(challenger), self.answers(holder)) else holder

    def least_squares(self) -> Rule:
        own = [self.predictions[member][self.task.name] for member in self.members]
        return self.weighted(least_squares(own, self.scorer.perfect) if len(own) > 1 else np.ones(1))

    def best_weights(self) -> Rule:
        """The best member, then least squares, then Optuna's weights on the metric itself, then ranks or a product."""
        count, smooth = len(self.members), self.least_squares()
        if count == 1:
            return smooth
        single = max(map(self.weighted, np.eye(count)), key=self.gain)
        rule = smooth if self._earns_its_place(smooth, single) else single
        seeds = [np.array(list(start.weights.values())) for start in (smooth, single)] + [np.full(count, 1 / count)]
        tuned = search(lambda point: self.gain(self.weighted(point)), seeds, np.tile([0.0, 1.0], (count, 1)), _TRIALS)
        rule = self.better(self.weighted(tuned), rule)
        if self.task.unit == "option":
            product = self._product()
            return product if self._earns_its_place(product, rule) else rule
        return self.better(self._of_ranks(), rule) if self.task.metric in ("auc", "mean_auc") else rule

    def _earns_its_place(self, blend: Rule, holder: Rule) -> bool:
        """A metric of decisions moves in steps, and hides small gains. So a proven gain in squared error counts too."""
        if self.gain(blend) >= self.gain(holder):
            return True
        if self.scorer.proves(self.answers(holder), self.answers(blend), confidence=0.8):
            return False
        perfect = self.scorer.perfect
        saved = _squared_errors(self.values(holder), perfect) - _squared_errors(self.values(blend), perfect)
        by_group = np.bincount(np.unique(self.scorer.groups, return_inverse=True)[1], saved)
        return bool(by_group.sum() > 2 * by_group.std() * np.sqrt(len(by_group)))

    def _product(self) -> Rule:
        own = [self.predictions[member][self.task.name] for member in self.members]
        exponents = likeliest_exponents(own, self.scorer.perfect)
        return self.weighted(exponents).changed(power=float(exponents.sum()))

    def _of_ranks(self) -> Rule:
        quantiles = {member: quantiles_of(self.predictions[member][self.task.name]) for member in self.members}
        ranks = [ranked(self.predictions[member][self.task.name], quantiles[member]) for member in self.members]
        return self.weighted(least_squares(ranks, self.scorer.perfect)).changed(quantiles=quantiles)

    def with_stacker(self, rule: Rule) -> Rule:
        """The rule with a stacker, if within the folds one beats both the rule and the best constant."""
        task, table = self.task, self.scorer.table
        if not (fitted := stacker.fit_with_trial(self.scorer, self.predictions, self.folds)):
            return rule
        blended = rule.values(task.model_copy(update={"postprocess": None}), self.predictions, table)
        if task.head.gives_probabilities:
            blended = 1 / (1 + np.exp(-stacker.levelled(log_odds(blended), self.folds)))
        else:
            blended = stacker.levelled(blended, self.folds)
        challenger, holder = (
            decisions.best_answers(self.scorer, rule.postprocessed(task, values, table))
            for values in (fitted[1], blended)
        )
        wins = all(self.scorer.proves(challenger, rival) for rival in (holder, self.scorer.best_constant()))
        return rule.changed(stacker=fitted[0]) if wins else rule

    def with_arguments(self, rule: Rule) -> Rule:
        """The rule with the user's post-processing tuned."""
        ranges = self.task.postprocess_ranges
        if not ranges:
            return rule

        def changed(point: np.ndarray) -> Rule:
            return rule.changed(arguments=dict(zip(ranges, point.tolist(), strict=True)))

        bounds = np.array(list(ranges.values()))
        seeds = [np.array([rule.arguments[key] for key in ranges]), *np.linspace(bounds[:, 0], bounds[:, 1], 5)]
        tuned = search(lambda point: self.gain(changed(point)), seeds, bounds, _TRIALS * min(len(ranges), 3))
        return self.better(changed(tuned), rule)


def _squared_errors(values: Any, perfect: Any) -> np.ndarray:
    if isinstance(values, Ragged):
        return values.like(np.square(values.values - perfect.values).sum(1)).reduce(np.add)
    return np.square(values - perfect).reshape(len(values), -1).sum(1)
