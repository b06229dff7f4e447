"""The network of masked-language-model training: the library's own, with only the masked tokens through its head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones import loading
from outfold.backbones.backbone import Backbone
from outfold.backbones.library import model_inputs
from outfold.backbones.packing import Packed, Tokens
from outfold.errors import InputError
from outfold.tasks import Values
from outfold.training.device import hardware
from outfold.training.network import Network
from outfold.training.objective import Objective, beside

_CHOSEN_SHARE = 0.15
_MASKED, _SWAPPED = 0.8, 0.1  # Of the chosen tokens, as in BERT. The rest stay as they are.


def load_with_head(backbone: Backbone) -> Any:
    """The backbone with the head that predicts masked tokens. A new, random head would only damage its layers."""
    refusal = InputError(
        f"mlm_steps needs a masked-language-model head, and the backbone in {backbone.folder} has none. Remove "
        "mlm_steps, or choose a checkpoint that has not been fine-tuned, such as FacebookAI/roberta-base."
    )
    if type(backbone.config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise refusal
    attention = "eager" if hardware().device.type == "cpu" else None  # The fused kernel is slow backwards there.
    with loading.refusing(backbone.folder, "load"):
        model, report = transformers.AutoModelForMaskedLM.from_pretrained(
            backbone.folder, dtype=torch.float32, output_loading_info=True, attn_implementation=attention
        )
    if report["missing_keys"]:
        raise refusal
    return model


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tokens
    seed: int  # Of its masks, so that a resumed run draws the same ones.

    def __len__(self) -> int:
        return len(self.tokens)


class Masker:
    def __init__(self, tokenizer: Any) -> None:
        self.mask, self.special, self.vocabulary = tokenizer.mask_token_id, tokenizer.all_special_ids, len(tokenizer)

    def places(self, tokens: Tokens) -> np.ndarray:
        """Those that may be masked."""
        return np.flatnonzero(~np.isin(tokens.ids, self.special))

    def apply(self, example: Example) -> tuple[Tokens, np.ndarray]:
        """The tokens with some of them hidden, and the places of those. There is always at least one."""
        random, places = np.random.default_rng(example.seed), self.places(example.tokens)
        chosen = random.choice(places, max(1, round(_CHOSEN_SHARE * len(places))), replace=False)
        ids, luck = example.tokens.ids.copy(), random.random(len(chosen))
        swaps = random.integers(self.vocabulary, size=len(chosen))
        ids[chosen] = np.select([luck < _MASKED, luck < _MASKED + _SWAPPED], [self.mask, swaps], ids[chosen])
        return replace(example.tokens, ids=ids), chosen


@dataclass(frozen=True)
class MaskedBatch:
    packed: Packed
    rows: Tensor  # (masked,): the row of each masked token,
    places: Tensor  # its place in that row,
    wanted: Tensor  # and the token that stood there.


class RowLosses(Objective):
    """For a network whose outputs are each row's loss already."""

    def __init__(self) -> None:
        super().__init__({})
        self.targets = {"masked tokens": None}  # type: ignore[dict-item]

    def standardise(self, labels: Values) -> None:
        pass

    def table(self, labels: Values) -> tuple[Any, np.ndarray]:
        return labels["rows"], np.ones((len(labels["rows"]), 1), bool)

    def loss(self, outputs: Tensor, table: Any, shares: np.ndarray, name: str | None = None) -> Tensor:
        return (outputs * beside(outputs, shares[:, 0])).sum()


class MaskedNetwork(Network):
    """The vocabulary stays frozen. It is a third of a base model, and most of its rows would see no text."""

    def __init__(self, backbone: Backbone, masker: Masker) -> None:
        super().__init__()
        self.model, self.masker, self.objective = load_with_head(backbone), masker, RowLosses()
        for table in (self.model.get_input_embeddings(), self.model.get_output_embeddings()):
            table.weight.requires_grad_(False)

    def train(self, mode: bool = True) -> "MaskedNetwork":
        return super().train(False)  # No dropout: on a CPU its random numbers cost as much as the products.

    def matrices(self) -> list[nn.Parameter]:
        weights: list[Any] = [part.weight for part in self.model.base_model.modules() if isinstance(part, nn.Linear)]
        return weights

    def collate(self, items: Sequence[Example]) -> MaskedBatch:
        hidden, places = zip(*map(self.masker.apply, items), strict=True)
        packed = Packed(hidden, hardware().device)
        rows = np.repeat(np.arange(len(items)), [len(own) for own in places])
        wanted = np.concatenate([item.tokens.ids[own] for item, own in zip(items, places, strict=True)], dtype=np.int64)
        return MaskedBatch(packed, *map(packed.tensor, (rows, np.concatenate(places), wanted)))

    def embed(self, batch: MaskedBatch) -> Tensor:
        return batch.packed.pad(batch.packed.ids)  # (rows, width). The library's model looks them up itself.

    def forward(self, batch: MaskedBatch, ids: Tensor) -> Tensor:
        def keep_the_masked(module: nn.Module, arguments: Any, output: Any) -> None:
            output["last_hidden_state"] = output[0][batch.rows, batch.places][None]  # (1, masked, hidden)

        with self.model.base_model.register_forward_hook(keep_the_masked):
            logits = self.model(input_ids=ids, **model_inputs(self.model.config, batch.packed)).logits[0]
        losses = F.cross_entropy(logits.float(), batch.wanted, reduction="none")  # (masked,)
        return losses.new_zeros(len(ids)).index_add(0, batch.rows, losses) / batch.rows.bincount()  # (rows,)
