"""A base for users' models on a backbone's pooled states."""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveInt

from outfold.data.text import Text
from outfold.members.base import Model
from outfold.members.frozen import Frozen, FrozenSettings
from outfold.members.pretrained import PretrainedSettings


class PooledModel(Model):
    """A model whose items are vectors: the mean of the states that enter `layer` of `backbone`.

    They come from the layer cache that `encoder` and `frozen` members share, and `export` packs the backbone.

    Example:
        class Nearest(outfold.PooledModel):
            def fit(self, items, labels, training):
                self.model = KNeighborsRegressor().fit(items, labels["rating"])

            def predict(self, items):
                return {"rating": self.model.predict(items)}
    """

    class Settings(PretrainedSettings):
        layer: PositiveInt | None = None

    def _frozen(self) -> Frozen:
        shared = self.settings.model_dump(include=set(PooledModel.Settings.model_fields))
        return Frozen(FrozenSettings(**shared), self.context)

    def check(self) -> None:
        self._frozen().check()

    def prepare(self, texts: Sequence[Text]) -> Sequence[Any]:
        return self._frozen().prepare(texts)
