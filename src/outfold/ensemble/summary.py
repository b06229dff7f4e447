"""A blend's rules and scores, in the form of the submission's JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold import console
from outfold.config import Profile
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.ensemble.crossfit import Problem
from outfold.ensemble.rule import ByMember, Rule
from outfold.ensemble.scorer import Scorer

_MEAN_OF = {"rmse": "mcrmse", "mcrmse": "mcrmse", "auc": "mean_auc", "mean_auc": "mean_auc"}


@dataclass(frozen=True)
class Dev:
    """The dev rows' truth by target, and the members' predictions for them."""

    scorers: Mapping[str, Scorer]
    predictions: ByMember


def tune_blend(problems: Mapping[str, Problem], profile: Profile, dev: Dev | None) -> dict[str, Any]:
    """`targets` has each one's `summary` and the rule of each of its `folds`. `overall` is their mean score."""
    cross_fitted = profile.protocol != "dev"
    targets: dict[str, Any] = {}
    systems = []
    with console.progress("blending", len(problems)) as advance:
        for name, problem in problems.items():
            rule = problem.tune(profile)
            rules = problem.fold_rules(profile) if cross_fitted else [rule]
            values, answers = problem.apply(rules)
            systems.append((problem.scorer, answers))
            summary = {"metric": problem.task.metric, **_scores(problem, rule, values, answers, dev, cross_fitted)}
            summary |= {"interval": None, "baseline": _number(problem.scorer.baseline())}
            summary |= {key: rule.decision.get(key) for key in ("threshold", "cuts")} | rule.model_dump(mode="json")
            summary["members"] = {member: _alone(problem, member, dev, cross_fitted) for member in rule.weights}
            targets[name] = {"summary": summary, "folds": [own.model_dump(mode="json") for own in rules]}
            advance(1)
    draws = resampled_scores(systems) if cross_fitted else np.empty((0, len(systems)))  # (draws, targets)
    summaries = [tuned["summary"] for tuned in targets.values()]
    for summary, own_draws in zip(summaries, draws.T, strict=True):
        summary["interval"] = interval(own_draws)
    return {"targets": targets, "overall": _overall(summaries, draws)}


def _alone(problem: Problem, member: str, dev: Dev | None, cross_fitted: bool) -> dict[str, Any]:
    values, answers = problem.predictions[member][problem.task.name], problem.quick_answers([member])
    return _scores(problem, problem.only([member]).tune(), values, answers, dev, cross_fitted)


def _scores(problem: Problem, rule: Rule, values: Any, answers: Any, dev: Dev | None, cross_fitted: bool) -> Any:
    task, rows = problem.task, problem.scorer.labelled
    scores = {"cv": _number(problem.scorer.score(answers)) if cross_fitted else None, "dev": None}
    if dev and all(dev.predictions[member] for member in rule.members()):
        scorer = dev.scorers[task.name]
        scores["dev"] = _number(scorer.score(rule.answers(task, dev.predictions, scorer.table)))
    known = problem.scorer.take(rows)
    return scores | (task.other_scores(known.truth, values[rows], answers[rows], known.table) if len(rows) else {})


def _overall(summaries: list[dict[str, Any]], draws: np.ndarray) -> dict[str, Any] | None:
    """Where several targets share a metric, the leaderboard's score is their mean."""
    metrics = {_MEAN_OF.get(summary["metric"], f"mean {summary['metric']}") for summary in summaries}
    if len(summaries) < 2 or len(metrics) > 1:
        return None

    def means(entries: list[dict[str, Any]], keys: tuple[str, ...]) -> dict[str, float | None]:
        return {key: _number(np.array([entry[key] for entry in entries], float).mean()) for key in keys}

    covering = [member for member in summaries[0]["members"] if all(member in own["members"] for own in summaries)]
    members = {member: means([own["members"][member] for own in summaries], ("cv", "dev")) for member in covering}
    scores = means(summaries, ("cv", "dev", "baseline"))
    return {"metric": metrics.pop(), **scores, "interval": interval(draws.mean(1)), "members": members}


def _number(score: float) -> float | None:
    """JSON has no NaN."""
    return None if math.isnan(score) else float(score)
