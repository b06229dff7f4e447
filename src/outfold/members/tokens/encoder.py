"""The encoder for spans and tags: an output for every token, over windows that cover the whole text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.members.pretrained import FineTunedSettings, Int8Settings, OnBackbone
from outfold.members.tokens.outputs import row_prediction
from outfold.tasks import Values
from outfold.tasks.ragged import Ragged, has_label

if TYPE_CHECKING:
    from outfold.training.network import Network


class TokenEncoderSettings(FineTunedSettings, Int8Settings):
    implementation = "outfold.members.tokens.encoder:TokenEncoder"
    units = ("token",)


@dataclass(frozen=True)
class Windowed:
    text: str
    windows: list[Any]  # Tokens, with their offsets.


class TokenEncoder(OnBackbone, Neural):
    @property
    def task(self) -> Any:
        """A task of tokens is its competition's only one."""
        return next(iter(self.targets.values()))

    def check(self) -> None:
        super().check()
        self.backbone.windows([], self.limit)

    def cut(self, texts: Sequence[Text]) -> None:
        return None

    def prepare(self, texts: Sequence[Text]) -> list[Windowed]:
        from outfold.backbones.cache import attach_states

        rows = self.backbone.windows([text.parts for text in texts], self.limit)
        windows = [window for row in rows for window in row]
        attach_states(windows, self.backbone, self.layers[0], self.context.cache, self.settings.int8)
        return [Windowed(text.parts[0], row) for text, row in zip(texts, rows, strict=True)]

    def build(self) -> "Network":
        from outfold.members.tokens.network import TokenNetwork

        return TokenNetwork(self.backbone, self.settings, self.task)

    def examples(self, items: Sequence[Windowed], labels: Values, weights: Any) -> tuple[Sequence[Any], Values, Any]:
        """Each window of a labelled row is an example."""
        task, own = self.task, labels[self.task.name]
        pairs = [(row, window) for row in np.flatnonzero(has_label(own)).tolist() for window in items[row].windows]
        wanted = Ragged.of([task.token_labels(own[row], items[row].text, window.offsets) for row, window in pairs])
        rows = [row for row, _ in pairs]
        return [window for _, window in pairs], {task.name: wanted}, None if weights is None else weights[rows]

    def predict(self, items: Sequence[Windowed]) -> Values:
        windows = [window for item in items for window in item.windows]
        task, outputs = self.task, iter(self.network.outputs(windows).cpu().numpy())  # Of (longest window, width).
        rows = [
            row_prediction(task, item.text, [(window.offsets, next(outputs)) for window in item.windows])
            for item in items
        ]
        return {task.name: Ragged.of(rows)}
