"""What a model is: prepare, fit, predict."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from outfold.config import Custom, Member
from outfold.data.text import Text
from outfold.tasks import Task, Values
from outfold.tasks.ragged import has_label


@dataclass(frozen=True)
class Context:
    targets: Mapping[str, Task]
    files: Mapping[str, Path]  # The checkpoints and data files that the settings name.
    digests: Mapping[str, str]
    cache: Path


@dataclass(frozen=True)
class Training:
    seed: int
    checkpoint: Path | None = None
    judge: Callable[["Model"], float] | None = None  # Under the dev protocol: a model's dev score, higher if better.
    weights: np.ndarray | None = None  # What each row counts for, where they differ. Their mean is 1.


class Model:
    Settings: ClassVar[type[Member]] = Custom

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings, self.context, self.targets = settings, context, context.targets

    def check(self) -> None:
        """Raise InputError for whatever would stop the model later. Runs before any member trains."""

    def cut(self, texts: Sequence[Text]) -> tuple[int, int] | None:
        """For the audit: how many of these texts are over the model's limit, and that limit in tokens."""
        return None

    def prepare(self, texts: Sequence[Text]) -> Sequence[Any]:
        """One item for each text, without labels. It runs on an instance of its own and serves every fold."""
        return [str(text) for text in texts]

    def fit(self, items: Sequence[Any], labels: Values, training: Training) -> None:
        raise NotImplementedError

    def predict(self, items: Sequence[Any]) -> Values:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """By default, pickle what `fit` set. The built-in models store plain arrays instead."""
        fitted = {key: value for key, value in vars(self).items() if key not in ("settings", "context", "targets")}
        (folder / "weights.pickle").write_bytes(pickle.dumps(fitted))

    def load(self, folder: Path) -> None:
        vars(self).update(pickle.loads((folder / "weights.pickle").read_bytes()))


def take(items: Sequence[Any], labels: Values, rows: np.ndarray) -> tuple[list[Any], Values]:
    return [items[row] for row in rows], {name: values[rows] for name, values in labels.items()}


def labelled(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(has_label(values))
