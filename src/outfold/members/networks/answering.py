"""The decoder's network: the last token's state under a linear head, which starts as the model's own answers."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from outfold.backbones.decoder.backbone import DecoderBackbone
from outfold.backbones.decoder.prompts import Prompt
from outfold.backbones.decoder.stack import DecoderStack
from outfold.backbones.packing import Packed
from outfold.members.decoder import DecoderSettings
from outfold.members.networks.finetuned import FineTunedNetwork
from outfold.tasks import Task
from outfold.training.objective import Objective

_NEVER = -1e4  # The output for an option that is not on offer. Its probability is exactly 0, and the loss is finite.


class DecoderNetwork(FineTunedNetwork):
    """`answers` holds, for some targets, one token for each output, or the tokens of no and yes."""

    stack: DecoderStack

    def __init__(
        self,
        backbone: DecoderBackbone,
        settings: DecoderSettings,
        targets: Mapping[str, Task],
        answers: Mapping[str, list[int]],
    ) -> None:
        super().__init__(backbone, settings)
        if settings.gradient_checkpointing is not False:
            self.stack.checkpoint_layers(always=bool(settings.gradient_checkpointing))
        self.objective = Objective(targets)
        self.has_options = any(task.unit == "option" for task in targets.values())
        self.head = nn.Linear(self.stack.width, self.objective.width)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        if (vocabulary := backbone.language_model.head) is not None:
            for name, rows in zip(targets, self.head.weight.detach().split(self.objective.widths), strict=True):
                if name in answers:
                    words = vocabulary[answers[name]].float()  # (answers, width)
                    rows.copy_(words[1] - words[0] if len(rows) == 1 else words - words.mean(0))

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        last = self.stack.last_states(batch, states)  # (rows, width)
        with torch.autocast(last.device.type, enabled=False):
            outputs = self.head(last.float())  # (rows, outputs)
        return outputs.masked_fill(self._not_offered(batch), _NEVER) if self.has_options else outputs

    def _not_offered(self, batch: Packed) -> Tensor:
        prompts: Sequence[Prompt] = batch.items  # type: ignore[assignment]
        places = np.arange(self.objective.width)
        return batch.tensor(np.array([~np.isin(places, prompt.offered) for prompt in prompts]))
