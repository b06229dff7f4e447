"""LightGBM on columns, text statistics, a backbone's pooled states and other members' OOF predictions.

Other members' OOFs are a path from labels to a score. Each leans away from the labels of its own fold, since its model
learned from all the others, and so do the OOFs of any group or category within a fold. Free trees would learn "the
lower the prediction, the higher the label", and so read the held-out labels back. So each output has trees of its
own, which see only the members' predictions of that same output, and may only rise with them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic import model_validator as validator

from outfold.data.text import Text
from outfold.data.text_statistics import text_statistics
from outfold.files import json_bytes, read_json
from outfold.members.base import Training, WithOofs, labelled
from outfold.members.frozen import Frozen, FrozenSettings
from outfold.members.shallow import Shallow
from outfold.members.siblings import Neighbourhood, Siblings, find_siblings, own_text
from outfold.members.trees import TREES_FILE, TreeSettings
from outfold.tasks import Values
from outfold.tasks.heads import Softmax

_WATCHED_SHARE = 0.2
# A backbone's last digits depend on the batch. Trees learn from fewer, or they would split equal texts by that noise.
_LEARNED_DECIMALS = 4
_OF_THE_BACKBONE = {"backbone", "layer", "max_length", "keep", "int8"}


class LightGBMSettings(TreeSettings):
    implementation = "outfold.members.boosted:LightGBM"
    reads_columns = True
    may_be_constant = True

    text_statistics: bool = True
    siblings: str | None = None
    backbone: str | None = None
    layer: PositiveInt | None = None
    max_length: int = Field(256, ge=8)
    keep: Literal["start", "end", "both"] = "start"
    int8: bool = False
    components: PositiveInt = 64
    patience: NonNegativeInt = 30
    loss: Literal["mse", "mae", "huber"] = "mse"

    @validator(mode="after")
    def _features_fit_together(self) -> Self:
        if not (self.text_statistics or self.numeric or self.categorical or self.backbone or self.oofs):
            raise ValueError("it has no features; add numeric, categorical, a backbone, oofs or text_statistics")
        if not self.backbone and (self.layer or self.int8):
            raise ValueError("layer and int8 need a backbone; add one")
        if self.siblings and not self.oofs:
            raise ValueError("siblings compares other members' predictions; name them in oofs")
        if self.oofs and self.loss == "mae":
            raise ValueError('LightGBM cannot keep trees on oofs honest under mae; use loss = "huber"')
        return self

    def read_together_by(self) -> str | None:
        return self.siblings

    def backbones(self) -> dict[str, str]:
        return {"backbone": self.backbone} if self.backbone else {}


class Row(NamedTuple):
    categories: tuple[str, ...]
    numbers: np.ndarray
    pooled: np.ndarray | None
    siblings: Siblings | None


class Output(NamedTuple):
    """One column of a target's predictions, and what its trees read."""

    target: str
    column: int
    features: np.ndarray  # (rows, features): categories first, and those made from OOFs last.
    rising: int  # How many are made from OOFs.


class LightGBM(Shallow):
    categories: list[list[str]]  # For each categorical column, the values that the training rows have.
    trees: dict[str, list[str]]  # For each target and output, a model in LightGBM's own text format.

    def _frozen(self) -> Frozen:
        return Frozen(
            FrozenSettings(model="frozen", **self.settings.model_dump(include=_OF_THE_BACKBONE)), self.context
        )

    def check(self) -> None:
        if self.settings.backbone:
            self._frozen().check()

    def cut(self, texts: Sequence[Text]) -> tuple[int, int] | None:
        return self._frozen().cut(self._for_backbone(texts)) if self.settings.backbone else None

    def _for_backbone(self, texts: Sequence[Text]) -> Sequence[Text]:
        return [own_text(text, self.settings.siblings) for text in texts] if self.settings.siblings else texts

    def prepare(self, texts: Sequence[Text]) -> list[Row]:
        settings = self.settings
        pooled = np.array(self._frozen().prepare(self._for_backbone(texts))) if settings.backbone else None
        siblings = find_siblings(texts, settings.siblings, pooled) if settings.siblings else None
        return [
            Row(
                text.categories,
                np.array([*text.numbers, *(text_statistics(text.parts) if settings.text_statistics else [])], float),
                None if pooled is None else pooled[place],
                None if siblings is None else siblings[place],
            )
            for place, text in enumerate(texts)
        ]

    def fit(self, items: Sequence[Any], labels: Values, training: Training) -> None:
        from sklearn.decomposition import PCA

        rows = _own_rows(items)
        columns = zip(*(row.categories for row in rows), strict=True)
        self.categories = [[value for value, _ in Counter(column).most_common()] for column in columns]
        self.arrays, self.trees = {}, {name: [] for name in self.targets}
        if self.settings.backbone:  # A tree asks about one number at a time, so it needs few that each say much.
            pooled = np.array([row.pooled for row in rows], float)
            analysis = PCA(min(self.settings.components, *pooled.shape), random_state=0).fit(pooled)
            self.arrays = {"centre": analysis.mean_, "components": analysis.components_}
        weights = np.ones(len(items)) if training.weights is None else training.weights
        groups = np.array([row.siblings.group if row.siblings else place for place, row in enumerate(rows)])
        for output in self._outputs(items, learning=True):
            values = labels[output.target]
            known = labelled(values)
            counted = _shuffled(known[weights[known] > 0], groups, training.seed)
            wanted = values.reshape(len(items), -1)[:, output.column]
            self.trees[output.target].append(self._grow(output, wanted, weights, counted, training.seed))

    def _grow(self, output: Output, wanted: np.ndarray, weights: np.ndarray, counted: np.ndarray, seed: int) -> str:
        """The trees of one output, from the rows `counted`. Early stopping watches the first of those."""
        import lightgbm

        settings, task, features = self.settings, self.targets[output.target], output.features
        parameters = settings.parameters(seed, features.shape[1], output.rising) | {
            "objective": "cross_entropy" if task.head.gives_probabilities else settings.loss,  # It takes soft labels.
            "alpha": wanted[counted].std() or 1.0,  # Where huber turns from squares to distances.
        }

        def dataset(rows: np.ndarray, reference: Any = None) -> Any:
            categorical = list(range(len(self.categories)))
            return lightgbm.Dataset(
                features[rows], wanted[rows], reference, weights[rows], categorical_feature=categorical
            )

        watched, rest = np.split(counted, [round(_WATCHED_SHARE * len(counted))])
        rounds = settings.rounds
        if settings.patience and len(watched):
            part, stop = dataset(rest), lightgbm.early_stopping(settings.patience, verbose=False)
            rounds = lightgbm.train(parameters, part, rounds, [dataset(watched, part)], callbacks=[stop]).best_iteration
        return lightgbm.train(parameters, dataset(counted), max(1, rounds)).model_to_string()

    def predict(self, items: Sequence[Any]) -> Values:
        import lightgbm

        outputs = {name: np.empty((len(items), task.width)) for name, task in self.targets.items()}
        for name, column, features, _ in self._outputs(items):
            raw = lightgbm.Booster(model_str=self.trees[name][column]).predict(features, raw_score=True)
            # Each class was learned against the rest. A softmax of their logarithms scales them to add up to 1.
            outputs[name][:, column] = -np.logaddexp(0, -raw) if isinstance(self.targets[name].head, Softmax) else raw
        return {name: task.link(outputs[name]) for name, task in self.targets.items()}

    def _outputs(self, items: Sequence[Any], learning: bool = False) -> Iterator[Output]:
        rows = _own_rows(items)
        codes = [{value: code for code, value in enumerate(values)} for values in self.categories]
        coded = [[own.get(value, np.nan) for own, value in zip(codes, row.categories, strict=True)] for row in rows]
        exact, measured = [np.array(coded, float), np.array([row.numbers for row in rows])], []
        if self.settings.backbone:
            pooled = np.array([row.pooled for row in rows], float)
            measured.append((pooled - self.arrays["centre"]) @ self.arrays["components"].T)
        near = Neighbourhood([row.siblings for row in rows if row.siblings]) if self.settings.siblings else None
        measured += [near.standing()] if near else []
        shared = np.hstack([*exact, *(own.round(_LEARNED_DECIMALS) if learning else own for own in measured)])
        for name, task in self.targets.items():
            oofs = np.array([item.oofs[name] for item in items]) if self.settings.oofs else None
            for column in range(task.width):
                said = np.empty((len(rows), 0)) if oofs is None else oofs[:, :, column]  # (rows, members)
                rising = np.hstack([said, near.opinions(said)]) if near else said
                yield Output(name, column, np.hstack([shared, rising]), rising.shape[1])

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / TREES_FILE).write_bytes(json_bytes({"categories": self.categories, "trees": self.trees}))

    def load(self, folder: Path) -> None:
        super().load(folder)
        stored = read_json(folder / TREES_FILE)
        self.categories, self.trees = stored["categories"], stored["trees"]


def _shuffled(rows: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """In a random order, with each group's side by side. Early stopping then sees if trees learn groups by heart."""
    rows = np.random.default_rng(seed).permutation(rows)
    return rows[np.argsort(pd.factorize(groups[rows])[0], kind="stable")]


def _own_rows(items: Sequence[Any]) -> list[Row]:
    return [item.item if isinstance(item, WithOofs) else item for item in items]
