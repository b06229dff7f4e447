"""The multiple-choice encoder's network under KKT's head (sections 3.5 to 3.7)."""

from collections.abc import Sequence

from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.members.choice.network import ChoiceNetwork
from outfold.papers.kkt.batch import KKTBatch, Reading
from outfold.papers.kkt.head import Head
from outfold.papers.kkt.settings import KKTSettings


class KKTNetwork(ChoiceNetwork):
    settings: KKTSettings

    def add_head(self, backbone: Backbone) -> None:
        heads, uses = backbone.config.num_attention_heads, self.settings.uses
        self.head = Head(self.stack.width, heads, uses("key_turns"), uses("knowledge"))
        if self.nli:  # Start from what the checkpoint knows.
            nn.init.zeros_(self.head.score.weight)

    def is_one_token(self) -> bool:
        return False

    def collate(self, items: Sequence[Reading]) -> KKTBatch:
        return KKTBatch(items)

    def scores(self, batch: KKTBatch, states: Tensor) -> Tensor:
        states = self.stack.normalise(self.stack(batch.packed, states))  # (tokens, width)
        scores = self.head(batch, states)  # (options,)
        return scores + self.verdict(states.index_select(0, batch.summaries)) if self.nli else scores
