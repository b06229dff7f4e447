"""A member's prepared items, and its checked predictions from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from outfold.data.dataset import Rows
from outfold.errors import TrainingError
from outfold.members.base import Model
from outfold.runs.model_factory import ModelFactory
from outfold.tasks import Values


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


def predict(model: Model, items: Sequence[Any], texts: Sequence[str]) -> Values:
    """The model's predictions, refused unless they have the right shape and range. `texts` are the first texts."""
    given, values = model.predict(items), {}
    for name, task in model.targets.items():
        try:
            values[name] = task.checked(given.get(name, ()), texts)
        except ValueError as error:
            raise TrainingError(f"its predictions of {name} {error}") from None
    return values
