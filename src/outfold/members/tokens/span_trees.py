"""Trees that move the edges of other members' spans to the exact character.

A token model can only start a span where a token starts. Labels do not keep to that: they take in or leave out
punctuation and spaces, or drift into the next word.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from outfold.data.text import Text
from outfold.files import json_bytes, read_json
from outfold.members.base import Model, Training, WithOofs, labelled, take
from outfold.members.tokens.edges import Characters
from outfold.members.trees import TREES_FILE, TreeSettings
from outfold.tasks import Task, Values
from outfold.tasks.heads import Pointer
from outfold.tasks.ragged import Ragged
from outfold.validation import Strings

_SIDES = (0, 1)  # The start and the end.


class SpanTreesSettings(TreeSettings):
    implementation = "outfold.members.tokens.span_trees:SpanTrees"
    units = ("token",)

    oofs: Strings = Field(min_length=1)
    rounds: PositiveInt = 80
    lr: PositiveFloat = 0.15
    leaves: int = Field(63, ge=2, le=131_072)
    l2: NonNegativeFloat = 5.0

    @classmethod
    def can_learn(cls, task: Task) -> bool:
        return isinstance(task.head, Pointer)


class SpanTrees(Model):
    trees: list[str | None]  # For each side, a model in LightGBM's text format, or None if there was nothing to learn.

    @property
    def _target(self) -> str:
        return next(iter(self.targets))

    def prepare(self, texts: Sequence[Text]) -> list[str]:
        return [text.parts[0] for text in texts]

    def fit(self, items: Sequence[WithOofs], labels: Values, training: Training) -> None:
        import lightgbm

        rows = labelled(labels[self._target])
        items, labels = take(items, labels, rows)
        characters, wanted, self.trees = self._characters(items), labels[self._target], [None, None]
        for side in _SIDES:
            places = characters.candidates(side)
            if wanted.values[places, side].any():
                features, rising = _features(characters, places, side)
                weights = None if training.weights is None else training.weights[rows][wanted.owners[places]]
                parameters = self.settings.parameters(training.seed, features.shape[1], rising)
                parameters |= {"objective": "cross_entropy", "max_bin": 63}
                examples = lightgbm.Dataset(features, wanted.values[places, side], weight=weights)
                self.trees[side] = lightgbm.train(parameters, examples, self.settings.rounds).model_to_string()

    def predict(self, items: Sequence[WithOofs]) -> Values:
        import lightgbm

        characters = self._characters(items)
        chances = characters.rows.like(characters.mean.copy())  # Places that are no candidates keep these.
        for side, trees in zip(_SIDES, self.trees, strict=True):
            if trees and len(places := characters.candidates(side)):
                features, _ = _features(characters, places, side)
                chances.values[places, side] = lightgbm.Booster(model_str=trees).predict(features)
        return {self._target: chances.like(chances.values / chances.reduce(np.add)[chances.owners].clip(1e-12))}

    def _characters(self, items: Sequence[Any]) -> Characters:
        return Characters([item.item for item in items], Ragged.of([item.oofs[self._target] for item in items]))

    def save(self, folder: Path) -> None:
        (folder / TREES_FILE).write_bytes(json_bytes({"trees": self.trees}))

    def load(self, folder: Path) -> None:
        self.trees = read_json(folder / TREES_FILE)["trees"]


def _features(characters: Characters, places: np.ndarray, side: int) -> tuple[np.ndarray, int]:
    """(places, features), and how many of the last ones come from the members."""
    said = characters.of_the_members(places, side)
    return np.hstack([characters.of_the_text(places), said], dtype=np.float32), said.shape[1]
