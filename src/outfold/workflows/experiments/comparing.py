"""Scoring one set of predictions against another on the same held-out rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold import console
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.ensemble.crossfit import Problem
from outfold.ensemble.rule import ByMember
from outfold.ensemble.scorer import Scorer
from outfold.runs.log import OVERALL
from outfold.runs.workspace import Selection, Workspace
from outfold.tasks import Values
from outfold.workflows.experiments.variants import rows_of

_PARTS = 5  # Of the held-out rows. Each is scored with weights and thresholds from the others.
_MOST_LINES = 30


@dataclass(frozen=True)
class Difference:
    metric: str
    before: float
    after: float
    interval: list[float] | None  # Of after less before.
    sign: int  # 1 where higher is better.

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return ""
        worst, best = sorted(self.sign * end for end in self.interval)
        return "better" if worst > 0 else "worse" if best < 0 else "within noise"

    def __str__(self) -> str:
        ends = " ({:+.4f} to {:+.4f})".format(*self.interval) if self.interval else ""
        return "" if math.isnan(self.after - self.before) else f"{self.after - self.before:+.4f}{ends}"


class HeldOut:
    """The held-out rows of some folds, in the order of `rows_of`."""

    def __init__(self, space: Workspace, selection: Selection, folds: Sequence[int]) -> None:
        self.rows = rows_of(space, selection, folds)
        split, groups = space.held_out(selection)[0], space.groups_of(selection.held_out)
        self.scorers = {
            name: Scorer(task, split.labels[name], split.inputs, groups).take(self.rows)
            for name, task in space.data.targets.items()
        }
        units = np.unique(groups[self.rows], return_inverse=True)[1]
        self.has_intervals = bool(units.max() + 1 >= _PARTS)  # Fewer groups cannot show how much groups differ.
        units = units if self.has_intervals else np.arange(len(self.rows))
        self._parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % _PARTS

    def answers(self, members: ByMember) -> Values:
        """Of one member, or of several blended by least squares. No row's label has a part in its own answer."""
        answers = {}
        for name, scorer in self.scorers.items():
            if covering := [member for member, values in members.items() if name in values]:
                answers[name] = Problem(scorer, self._parts, members, np.arange(len(self.rows))).quick_answers(covering)
        return answers

    def scores(self, answers: Values) -> dict[str, float]:
        scores = {name: self.scorers[name].score(own) for name, own in answers.items()}
        is_mean = len(scores) > 1 and self._share_a_metric(scores)
        return scores | ({OVERALL: float(np.mean(list(scores.values())))} if is_mean else {})

    def gain(self, before: Values, after: Values) -> float:
        """One number for all targets, above 0 where `after` is better."""
        weights = self._weights(before, after)
        old, new = self.scores(before), self.scores(after)
        return sum(weight * (new[name] - old[name]) for name, weight in weights.items()) if weights else math.nan

    def differences(self, before: Values, after: Values) -> dict[str, Difference]:
        """By target. Where there are several, the last is for all of them together."""
        weights, old, new = self._weights(before, after), self.scores(before), self.scores(after)
        changes = {}  # By target: after less before, in each draw of groups.
        if weights and self.has_intervals:
            systems = [(self.scorers[name], answers[name]) for name in weights for answers in (before, after)]
            draws = resampled_scores(systems)  # (draws, 2 * targets)
            changes = dict(zip(weights, (draws[:, 1::2] - draws[:, ::2]).T, strict=True))
        found = {}
        for name in after:
            task, ends = self.scorers[name].task, interval(changes[name]) if changes and name in weights else None
            found[name] = Difference(task.metric, old.get(name, math.nan), new[name], ends, task.scorer().sign)
        if len(weights) > 1:
            first = found[next(iter(weights))]
            metric, sign = (f"mean {first.metric}", first.sign) if self._share_a_metric(weights) else ("merit", 1)
            signed = {name: sign * weight for name, weight in weights.items()}
            ends = interval(_weighted(changes, signed)) if changes else None
            found[OVERALL] = Difference(metric, _weighted(old, signed), _weighted(new, signed), ends, sign)
        return found

    def beats_a_constant(self, answers: Values) -> bool:
        """Whether on some target these answers are provably better than the best that need no model."""
        for name, own in answers.items():
            rows = self.scorers[name].labelled
            known = self.scorers[name].take(rows)
            if len(rows) and known.proves(own[rows], known.best_constant(), confidence=1 - 0.025 / len(answers)):
                return True
        return False

    def _share_a_metric(self, names: Iterable[str]) -> bool:
        return len({self.scorers[name].task.metric for name in names}) == 1

    def _weights(self, before: Values, after: Values) -> dict[str, float]:
        """What each target's score counts for. Among different metrics, an error counts as a share of a constant's."""
        old = self.scores(before)
        names = [name for name in after if name in before and not math.isnan(old[name])]
        weights = {}
        for name in names:
            sign = self.scorers[name].task.scorer().sign
            scale = 1 if sign > 0 or self._share_a_metric(names) else abs(self.scorers[name].baseline()) or 1
            weights[name] = sign / scale / len(names)
        return weights


def _weighted(by_target: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weight * by_target[name] for name, weight in weights.items())


def headline(differences: Mapping[str, Difference]) -> Difference:
    """That of all targets together, or else of the only one that can be compared."""
    compared = [own for own in differences.values() if not math.isnan(own.before)]
    return (compared or list(differences.values()))[-1]


def show(title: str, before: str, after: str, differences: Mapping[str, Difference]) -> None:
    def number(score: float) -> str:
        return "" if math.isnan(score) else f"{score:.4f}"

    rows = [
        (name, own.metric, number(own.before), number(own.after), own, own.verdict) for name, own in differences.items()
    ]
    header = ("target", "metric", before, after, "difference (95% interval)", "")
    console.table(title, header, rows if len(rows) <= _MOST_LINES else rows[-1:])


def fold_names(folds: Sequence[int]) -> str:
    return f"fold{'s' if len(folds) > 1 else ''} {', '.join(map(str, folds))}"
