"""A language model's frozen weights: loaded once, straight onto the device, in 16 bits or fewer.

Only the matrices and the vocabulary are that small. Norms and the states between layers stay in float32, since a few
of a decoder's channels grow past what 16 bits can hold.
"""

import copy
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.decoder.memory import require_room
from outfold.backbones.loading import refusing, require_weights
from outfold.errors import InputError
from outfold.training.device import hardware


class LanguageModel(NamedTuple):
    body: Any  # The embeddings, the layers and the final norm.
    head: Tensor | None  # (vocabulary, width), or None if the checkpoint was saved without it.


def load_language_model(folder: Path, config: Any, depth: int, bits: int) -> LanguageModel:
    """The lowest `depth` layers of the checkpoint. Those above them are never read."""
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise not_causal(config)
    _require_stored_bits(config, bits)
    config, dtype = _lowest_layers(config, depth), _stored_dtype(config)
    with refusing(folder, "load"), torch.random.fork_rng(devices=[]):
        require_room(config, dtype, bits)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, config=config, dtype=dtype, trust_remote_code=False, output_loading_info=True, **_quantising(bits)
        )
    require_weights(folder, model, report)
    body = model.base_model if config.get_text_config() is config else model.get_decoder()
    head = None if report["missing_keys"] else model.get_output_embeddings().weight.detach().cpu()
    body.requires_grad_(False).eval()
    for module in body.modules():
        _set_precision(module)
    return LanguageModel(body.to(hardware().device) if bits == 16 else body, head)


def not_causal(config: Any) -> InputError:
    return InputError(f'Its backbone, a {config.model_type}, is not a causal language model. Use model = "encoder".')


def _require_stored_bits(config: Any, bits: int) -> None:
    """A checkpoint that is already quantised can be read only as it is."""
    if not (stored := getattr(config, "quantization_config", None)):
        return
    if (method := stored.get("quant_method", "bitsandbytes")) != "bitsandbytes":
        raise InputError(f"Its backbone is quantised with {method}. Choose the plain checkpoint, and set bits = 4.")
    if bits != (stored_bits := 4 if stored.get("load_in_4bit") else 8):
        raise InputError(f"Its backbone is stored in {stored_bits} bits. Set bits = {stored_bits}.")


def _lowest_layers(config: Any, depth: int) -> Any:
    config = copy.deepcopy(config)
    text = config.get_text_config()
    if depth < text.num_hidden_layers:
        text.num_hidden_layers = depth
        if vars(text).get("layer_types"):
            text.layer_types = text.layer_types[:depth]
    return config


def _stored_dtype(config: Any) -> torch.dtype:
    """The device's own 16 bits. Where it computes in float32, the weights stay as the checkpoint has them."""
    return (config.dtype or torch.float32) if hardware().dtype == torch.float32 else hardware().dtype


def _quantising(bits: int) -> dict[str, Any]:
    if bits == 16:
        return {}
    config = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8,
        load_in_4bit=bits == 4,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=hardware().dtype,
    )
    return {"quantization_config": config, "device_map": {"": hardware().device}}


def _set_precision(module: Any) -> None:
    in_float32 = hardware().dtype == torch.float32
    if type(module).__module__.startswith("bitsandbytes"):
        itself = weakref.ref(module)
        module.__deepcopy__ = lambda _: itself()  # A fold's twin shares the whole module, with its scales.
        module.compute_dtype = hardware().dtype  # A checkpoint that is stored in 4 bits names one of its own.
        # On a CPU, the first prediction would repack the weights into a form that can no longer be trained through.
        module.support_avx512bf16_for_cpu = False
    elif isinstance(module, nn.Embedding):
        module.register_forward_hook(lambda _, inputs, output: output.float())
    elif in_float32 and type(module) is nn.Linear and module.weight.dtype != torch.float32:
        module.__class__ = WideningLinear
    else:
        for weight in module.parameters(recurse=False):
            if in_float32 or weight.ndim == 1:
                weight.data = weight.data.float()


class WideningLinear(nn.Linear):
    """16-bit weights under float32 products, for a device on which 16-bit products are emulated and slow."""

    def forward(self, states: Tensor) -> Tensor:
        if self.weight.requires_grad:  # A fold's own copy, which is in float32.
            return super().forward(states)
        product = _WideProduct.apply(states, self.weight)
        return product if self.bias is None else product + self.bias


class _WideProduct(torch.autograd.Function):
    """Widens the matrix again for the backward pass. Autograd would keep a float32 copy of each until then."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return F.linear(states, weight.float())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.saved_tensors[0].float(), None
