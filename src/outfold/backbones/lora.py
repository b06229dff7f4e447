"""LoRA, from peft: a layer's matrices stay frozen and shared, and two thin ones beside each are trained."""

from collections.abc import Sequence

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_ADAPTER = "default"


class Adapted(lora.Linear):
    """peft's layer, with fewer passes over its output."""

    def forward(self, states: Tensor) -> Tensor:
        frozen = self.base_layer(states)  # (..., outputs)
        thin = self.lora_A[_ADAPTER](self.lora_dropout[_ADAPTER](states)) * self.scaling[_ADAPTER]  # (..., rank)
        widen = self.lora_B[_ADAPTER].weight.T  # (rank, outputs)
        return torch.addmm(frozen.flatten(0, -2), thin.flatten(0, -2), widen).view_as(frozen)

    @property
    def weight(self) -> Tensor:
        """The adapted matrix, for code that reads it instead of calling the layer, as the packed encoders do."""
        return self.base_layer.weight + self.get_delta_weight(_ADAPTER)


def add_lora(layers: Sequence[nn.Module], rank: int, dropout: float = 0.0, bits: int = 16) -> None:
    """Give every matrix of `layers` an adapter, in place. Only the adapters train, and they start as no change."""
    holder = nn.ModuleDict({"layers": nn.ModuleList(dict.fromkeys(layers))})  # ALBERT lists one layer many times.
    vars(holder).update(is_loaded_in_4bit=bits == 4, is_loaded_in_8bit=bits == 8)  # How peft picks its kind of layer.
    matrices = {name: module for name, module in holder.named_modules() if isinstance(module, nn.Linear | Conv1D)}
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        lora_dropout=dropout,
        target_modules=list(matrices),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in matrices.values()),
    )
    inject_adapter_in_model(config, holder, _ADAPTER)
    for module in holder.modules():
        if isinstance(module, lora.LoraLayer):
            module.lora_A.float()  # peft gives them the frozen weights' 16 bits, in which small steps are lost.
            module.lora_B.float()
            module.cast_input_dtype_enabled = False  # Autocast would only cast the input back again.
        if type(module) is lora.Linear:
            module.__class__ = Adapted
