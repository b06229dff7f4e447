"""The whole network (sections 3.5 to 3.7)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.members.networks.finetuned import FineTunedNetwork
from outfold.papers.kkt.batch import Batch
from outfold.papers.kkt.entailment import Entailment, has_nli_head, pooler
from outfold.papers.kkt.head import Head
from outfold.papers.kkt.inputs import Question
from outfold.papers.kkt.settings import KKTSettings
from outfold.tasks import Task
from outfold.training.objective import Objective

_NOT_OFFERED = -1e4
_NLI_SCALE = 0.4  # NLI logits are far too sure of themselves on another task.


class KKTNetwork(FineTunedNetwork):
    def __init__(self, backbone: Backbone, settings: KKTSettings, targets: Mapping[str, Task]) -> None:
        super().__init__(backbone, settings)
        self.objective, width = Objective(targets), self.stack.width
        self.nli = self.head = self.plain = None
        if settings.nli_head and has_nli_head(backbone) and self.stack.stop == backbone.depth:
            self.nli = Entailment(backbone)
        if settings.uses("duma"):
            heads = backbone.config.num_attention_heads
            self.head = Head(width, heads, settings.uses("key_turns"), settings.uses("knowledge"))
            if self.nli:  # Start from what the checkpoint knows.
                nn.init.zeros_(self.head.score.weight)
        elif not self.nli:
            self.plain = nn.Sequential(pooler(backbone), nn.Linear(width, 1, bias=False))

    def collate(self, items: Sequence[Question]) -> Batch:
        return Batch(items)

    def embed(self, batch: Batch) -> Tensor:
        return self.stack.embed(batch.packed)

    def forward(self, batch: Batch, states: Tensor) -> Tensor:
        scores = states.new_zeros(len(batch.rows), dtype=torch.float32)
        if self.head:
            states = self.stack.normalise(self.stack(batch.packed, states))
            scores, summaries = scores + self.head(batch, states), states.index_select(0, batch.summaries)
        else:
            summaries = self.stack.class_states(batch.packed, states, batch.summaries)
        if self.nli:
            entailment, contradiction = self.nli(summaries)
            scores = scores + _NLI_SCALE * (entailment - contradiction)
        if self.plain:
            scores = scores + self.plain(summaries)[:, 0]
        absent = scores.new_full((len(batch.questions), self.objective.width), _NOT_OFFERED)
        return absent.index_put((batch.rows, batch.places), scores)
