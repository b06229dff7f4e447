"""A member's prepared items, and its checked predictions from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from outfold.data.dataset import Rows
from outfold.errors import TrainingError
from outfold.members.base import Model, WithOofs
from outfold.runs.model_factory import ModelFactory
from outfold.tasks import Task, Values
from outfold.tasks.ragged import Ragged, flat


class Features:
    """The prepared items of the member in hand, shared by its folds and seeds."""

    def __init__(self, cache: Path) -> None:
        self.cache, self._identity = cache, ""
        self._items: dict[str, list[Any]] = {}

    def of(self, factory: ModelFactory, rows: Rows, key: str) -> list[Any]:
        """One item for each row. `key` stands for all that the member reads of these rows."""
        if factory.identity != self._identity:
            self._items = {}
            self._preparer, self._identity = factory.model(self.cache), factory.identity
        if key not in self._items:
            items: Any = self._preparer.prepare(factory.clean(factory.texts(rows), self.cache))
            items = items.tocsr() if hasattr(items, "tocsr") else items  # Other sparse formats cannot give a row.
            if (count := items.shape[0] if hasattr(items, "shape") else len(items)) != len(rows):
                raise TrainingError(f"prepare gave {count} items for {len(rows)} texts")
            self._items[key] = [items[row] for row in range(count)]
        return self._items[key]

    def forget(self) -> None:
        """Drop the items, but keep the model that prepared them."""
        self._items = {}


def stack_oofs(members: Sequence[Values], targets: Mapping[str, Task], rows: np.ndarray) -> Values:
    """By target, these rows of the members' predictions as (rows, members, width). NaN where one lacks the target.

    Where the unit is the token, it is a Ragged with (pieces, members, width) for each row.
    """
    stacked = {}
    for name, task in targets.items():
        found = [predictions[name][rows] if name in predictions else None for predictions in members]
        columns = [np.full((len(rows), task.width), np.nan) if own is None else flat(own) for own in found]
        values = np.stack([own.reshape(-1, task.width) for own in columns], 1)
        stacked[name] = found[0].like(values) if isinstance(found[0], Ragged) else values
    return stacked


def with_oofs(items: list[Any], oofs: Values | None) -> list[Any]:
    """Each item with its row of what `stack_oofs` gave, if there is any."""
    if oofs is None:
        return items
    return [WithOofs(item, {name: own[row] for name, own in oofs.items()}) for row, item in enumerate(items)]


def predict(model: Model, items: Sequence[Any], texts: Sequence[str]) -> Values:
    """The model's predictions, refused unless they have the right shape and range. `texts` are the first texts."""
    given, values = model.predict(items), {}
    for name, task in model.targets.items():
        try:
            values[name] = task.checked(given.get(name, ()), texts)
        except ValueError as error:
            raise TrainingError(f"its predictions of {name} {error}") from None
    return values
