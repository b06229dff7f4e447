"""The multiple-choice encoder's network: one state for each option, and a score from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.members.choice.batch import Batch, masked_mean
from outfold.members.choice.entailment import Entailment, has_nli_head, pooler
from outfold.members.choice.settings import ChoiceEncoderSettings
from outfold.members.networks.finetuned import FineTunedNetwork
from outfold.tasks import Task
from outfold.training.objective import Objective

_NOT_OFFERED = -1e4
_NLI_SCALE = 0.4  # NLI logits are far too sure of themselves on another task.


class ChoiceNetwork(FineTunedNetwork):
    """Scores with the checkpoint's own NLI classifier where it reaches it, and otherwise with a new head."""

    def __init__(self, backbone: Backbone, settings: ChoiceEncoderSettings, targets: Mapping[str, Task]) -> None:
        super().__init__(backbone, settings)
        self.objective, self.pooling = Objective(targets), settings.pooling
        reaches_classifier = self.stack.stop == backbone.depth and self.pooling == "cls"
        self.nli = Entailment(backbone) if settings.nli_head and has_nli_head(backbone) and reaches_classifier else None
        self.add_head(backbone)

    def add_head(self, backbone: Backbone) -> None:
        """Make the new layers that `scores` uses."""
        if self.nli:
            return
        dense = pooler(backbone) if self.pooling == "cls" else nn.Identity()  # A pooler knows only the class token.
        self.plain = nn.Sequential(dense, nn.Linear(self.stack.width, 1, bias=False))

    def is_one_token(self) -> bool:
        return self.stack.is_one_token(self.pooling)

    def collate(self, items: Sequence[Any]) -> Batch:
        return Batch(items)

    def embed(self, batch: Batch) -> Tensor:
        return self.stack.embed(batch.packed)

    def forward(self, batch: Batch, states: Tensor) -> Tensor:
        scores = self.scores(batch, states)  # (options,)
        table = scores.new_full((len(batch.questions), self.objective.width), _NOT_OFFERED)
        return table.index_put((batch.rows, batch.places), scores)  # (questions, most options)

    def scores(self, batch: Any, states: Tensor) -> Tensor:
        """From (tokens, width) to (options,), in float32."""
        pooled = self._pool(batch, states)  # (options, width)
        if self.nli:
            return self.verdict(pooled)
        with torch.autocast(pooled.device.type, enabled=False):  # 16 bits would make options that are close tie.
            return self.plain(pooled.float())[:, 0]

    def verdict(self, summaries: Tensor) -> Tensor:
        """What the NLI classifier makes of each option's class token."""
        assert self.nli
        entailment, contradiction = self.nli(summaries)
        return _NLI_SCALE * (entailment - contradiction)

    def _pool(self, batch: Batch, states: Tensor) -> Tensor:
        if self.pooling == "cls":
            return self.stack.class_states(batch.packed, states, batch.summaries)
        if self.pooling == "query":
            return self.stack.summarise(batch.packed, states)
        states = self.stack.normalise(self.stack(batch.packed, states))
        return masked_mean(batch.hypotheses.of(states), batch.hypotheses.real)
