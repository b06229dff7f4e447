"""What a model is: prepare, fit, predict."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from outfold.config import Custom, Member
from outfold.data.text import Text
from outfold.members.pickles import unpickle
from outfold.tasks import Task, Values
from outfold.tasks.ragged import has_label


@dataclass(frozen=True)
class Context:
    """What a model is given besides its settings."""

    targets: Mapping[str, Task]
    files: Mapping[str, Path]  # The checkpoints and data files that the settings name.
    digests: Mapping[str, str]
    cache: Path


@dataclass(frozen=True)
class Training:
    """What `fit` is given besides the rows."""

    seed: int
    checkpoint: Path | None = None
    judge: Callable[["Model"], float] | None = None  # Under the dev protocol: a model's dev score, higher if better.
    weights: np.ndarray | None = None  # What each row counts for, where they differ. Their mean is 1.
    starts_from: Mapping[str, Path] = field(default_factory=dict)  # By member: the folder of its model of this fold.
    same_targets: bool = True  # Whether those models learned just the targets that this one does.


class WithOofs(NamedTuple):
    """The item of a member that reads other members' predictions."""

    item: Any
    oofs: Mapping[str, np.ndarray]  # By target: (members, width), or (pieces, members, width) for spans and tags.


class Model:
    """Derive from this to add a model of your own, and name it in the TOML file as `model = "module:Class"`.

    Example:
        class Length(outfold.Model):
            def prepare(self, texts):
                return [len(str(text)) for text in texts]

            def fit(self, items, labels, training):
                self.line = np.polyfit(items, labels["rating"], 1)

            def predict(self, items):
                return {"rating": np.polyval(self.line, items)}
    """

    Settings: ClassVar[type[Member]] = Custom
    losses: Sequence[Any] = ()  # The training losses, if `fit` notes them. They are stored with the job.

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
        """Learn from one fold's items. `labels` has an array for each target, with NaN where a row has no label."""
        raise NotImplementedError

    def predict(self, items: Sequence[Any]) -> Values:
        """For each target, one number for each item, or one probability for each item and class."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """By default, pickle what `fit` set. The built-in models store plain arrays instead."""
        fitted = {key: value for key, value in vars(self).items() if key not in ("settings", "context", "targets")}
        (folder / "weights.pickle").write_bytes(pickle.dumps(fitted))

    def load(self, folder: Path) -> None:
        """The reverse of `save`."""
        vars(self).update(unpickle(folder / "weights.pickle"))


def take(items: Sequence[Any], labels: Values, rows: np.ndarray) -> tuple[list[Any], Values]:
    return [items[row] for row in rows], {name: values[rows] for name, values in labels.items()}


def labelled(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(has_label(values))
