"""A tuned recipe from members' predictions to one target's answers."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from outfold.ensemble.product import multiplied
from outfold.errors import InputError
from outfold.tasks import Task
from outfold.validation import Strict

ByMember = Mapping[str, Mapping[str, Any]]  # Predictions by member, then by target.
_QUANTILES = np.linspace(0, 1, 35)


def take(predictions: ByMember, rows: np.ndarray) -> ByMember:
    return {member: {name: own[rows] for name, own in values.items()} for member, values in predictions.items()}


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(1e-5, 1 - 1e-5)
    return np.log(clipped / (1 - clipped))


def quantiles_of(probabilities: np.ndarray) -> list[list[float]]:
    """For each column, the points from 0 to 1 that cut its predictions into equal shares."""
    inner = np.quantile(probabilities.reshape(len(probabilities), -1), _QUANTILES[1:-1], axis=0).T
    return [[0.0, *points, 1.0] for points in inner.tolist()]


def ranked(probabilities: np.ndarray, quantiles: list[list[float]]) -> np.ndarray:
    """Each prediction's rank among the OOF predictions. Unlike a rank among its own file's, it suits any new row."""
    columns = zip(probabilities.reshape(len(probabilities), -1).T, quantiles, strict=True)
    ranks = [np.interp(column, points, _QUANTILES) for column, points in columns]
    return np.column_stack(ranks).reshape(probabilities.shape)


def design(task: Task, predictions: ByMember, inputs: list[tuple[str, str]]) -> np.ndarray:
    """The stacker's features. A classifier reads the log-odds of its own target."""
    as_odds = task.name if task.head.gives_probabilities else None
    return np.column_stack(
        [
            log_odds(predictions[member][name]) if name == as_odds else predictions[member][name]
            for member, name in inputs
        ]
    )


class Stacker(Strict):
    """A linear model over (member, target) predictions."""

    inputs: list[tuple[str, str]]
    coefficients: list[list[float]]
    intercepts: list[float]

    def predict(self, task: Task, features: np.ndarray) -> np.ndarray:
        return task.link(features @ np.array(self.coefficients).T + self.intercepts)


class Rule(Strict):
    weights: dict[str, float]
    quantiles: dict[str, list[list[float]]] = {}  # Where there are any, the weights average ranks.
    power: float = 0.0  # Where there is one, the probabilities are multiplied, each to this power times its weight.
    stacker: Stacker | None = None  # Where there is one, it stands in for the weights.
    arguments: dict[str, float] = {}  # Of the user's post-processing.
    decision: dict[str, Any] = {}

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        """The rule within a target's entry in a submission's JSON."""
        stored = {key: summary[key] for key in cls.model_fields if key in summary}
        # Release 0.2.0 stored the decision only as these two keys.
        decision = {key: summary[key] for key in ("threshold", "cuts") if summary.get(key) is not None}
        return cls.model_validate({"decision": decision} | stored)

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def members(self) -> set[str]:
        if self.stacker:
            return {member for member, _ in self.stacker.inputs}
        return {member for member, weight in self.weights.items() if weight}

    def values(self, task: Task, predictions: ByMember, table: pd.DataFrame) -> Any:
        """The blended predictions, after the user's post-processing."""
        if self.stacker:
            blended = self.stacker.predict(task, design(task, predictions, self.stacker.inputs))
        elif self.power:
            used = {member: weight for member, weight in self.weights.items() if weight}
            own = [predictions[member][task.name] for member in used]
            blended = multiplied(own, self.power * np.array(list(used.values())))
        else:
            parts = [
                weight * self._input(member, task, predictions) for member, weight in self.weights.items() if weight
            ]
            blended = sum(parts[1:], parts[0])
        return self.postprocessed(task, blended, table)

    def _input(self, member: str, task: Task, predictions: ByMember) -> Any:
        values = predictions[member][task.name]
        return ranked(values, self.quantiles[member]) if self.quantiles else values

    def postprocessed(self, task: Task, values: Any, table: pd.DataFrame) -> Any:
        if not task.postprocess:
            return values
        given = task.own_functions()["postprocess"](values * 1, table.copy(), **self.arguments)  # It may edit both.
        try:
            return task.checked(given, task.first_texts(table))
        except (ValueError, TypeError) as error:
            raise InputError(f"The predictions that {task.postprocess} returned {error}. Correct it.") from None

    def answers(self, task: Task, predictions: ByMember, table: pd.DataFrame) -> Any:
        return task.decide(self.values(task, predictions, table), self.decision, table)
