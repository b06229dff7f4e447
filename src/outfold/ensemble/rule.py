"""A tuned recipe from members' predictions to one target's answers."""

from collections.abc import Mapping

import numpy as np

from outfold.config.member import Strict
from outfold.config.schema import Target
from outfold.tasks import metrics

ByMember = Mapping[str, Mapping[str, np.ndarray]]  # Predictions by member, then by target.


def take(predictions: ByMember, rows: np.ndarray) -> ByMember:
    return {member: {name: value[rows] for name, value in its.items()} for member, its in predictions.items()}


def design(predictions: ByMember, inputs: list[tuple[str, str]], logits: bool) -> np.ndarray:
    """The stacker's features. A classifier reads the log-odds of its own target, the first input's."""
    columns = []
    for member, name in inputs:
        value = predictions[member][name]
        if logits and name == inputs[0][1]:
            value = value.clip(1e-5, 1 - 1e-5)
            value = np.log(value / (1 - value))
        columns.append(value)
    return np.column_stack(columns)


class Stacker(Strict):
    """A linear model over (member, target) predictions."""

    inputs: list[tuple[str, str]]
    coefficients: list[list[float]]
    intercepts: list[float]

    def predict(self, target: Target, predictions: ByMember) -> np.ndarray:
        features = design(predictions, self.inputs, target.kind != "regression")
        return metrics.link(target, features @ np.array(self.coefficients).T + self.intercepts)


class Rule(Strict):
    weights: dict[str, float]
    stacker: Stacker | None = None  # Where there is one, it stands in for the weights.
    threshold: float | None = None
    cuts: list[float] | None = None

    def members(self) -> set[str]:
        if self.stacker:
            return {member for member, _ in self.stacker.inputs}
        return {member for member, weight in self.weights.items() if weight}

    def values(self, name: str, target: Target, predictions: ByMember) -> np.ndarray:
        if self.stacker:
            return self.stacker.predict(target, predictions)
        return np.sum([weight * predictions[member][name] for member, weight in self.weights.items() if weight], 0)

    def decide(self, target: Target, values: np.ndarray) -> np.ndarray:
        return metrics.decide(target, values, self.threshold, self.cuts)

    def answers(self, name: str, target: Target, predictions: ByMember) -> np.ndarray:
        return self.decide(target, self.values(name, target, predictions))
