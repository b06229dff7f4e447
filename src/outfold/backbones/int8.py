"""Frozen layers with their matrix products in 8-bit integers, which a recent CPU does twice as fast as any float."""

import platform
from functools import cache

import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Packed
from outfold.backbones.stack import Stack
from outfold.errors import InputError
from outfold.training.device import hardware

# What the layers' usual inputs are learned from. It is fixed, so that no row's states depend on the other rows.
_SAMPLE = [
    ["The committee met on 14 March 1987 and, after a long debate, voted 9-4 to rebuild the old harbour bridge."],
    ["omg i can't believe it's monday again :( @sam #tired http://example.com"],
    ["Why did the cat sit on the laptop? It wanted to keep an eye on the mouse!"],
    ["An enzyme lowers the activation energy of a reaction.", "Enzymes make reactions slower."],
    ['"Come in," said her grandmother. "You must be cold."\nThe girl shook the snow from her coat, and smiled.'],
    ["rotary valve assembly", "turning tap"],
    ["Terrible service, but the food was GREAT. Would I go back? Maybe, if they cut the price ($45 each)."],
    ["Das Wetter ist heute schön. Où est la gare ? Сегодня холодно. 今天天气很好。"],
]
_EXACT_CHANNELS = 14


class Int8Linear(nn.Module):
    """Stands in for `linear`, whose inputs are like `sample` (tokens, inputs).

    A few channels of a transformer's states are a hundred times the size of the rest, and would leave the others only
    a step or two of the 256. So the largest channels stay in float32, the others are centred and evened out, and
    each token gets a range of its own.
    """

    def __init__(self, linear: nn.Linear, sample: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # DeBERTa projects its positions with them.
        self.out_features = linear.out_features
        weight, sample = linear.weight.float(), sample.float()  # (outputs, inputs), (tokens, inputs)
        centre = sample.mean(0)
        spread = (sample - centre).square().mean(0).sqrt()
        self.exact = (sample - centre).abs().amax(0).topk(_EXACT_CHANNELS).indices
        # A channel that the sample left quiet may be loud in another text.
        loudness = (spread + spread.mean()).clamp(min=1e-12)
        size = (loudness / weight.square().mean(0).sqrt().clamp(min=1e-12)).sqrt()  # Inputs and weights meet half way.
        self.gain = size.reciprocal().index_fill_(0, self.exact, 0)  # (inputs,)
        self.shift = -centre * self.gain
        evened = (weight * size).index_fill_(1, self.exact, 0)
        self.steps = evened.abs().amax(1).clamp(min=1e-12) / _largest_weight()  # (outputs,)
        whole = evened.div_(self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        constant = weight @ centre.index_fill(0, self.exact, 0) + (0 if linear.bias is None else linear.bias)
        # What the integers leave out: the exact channels, each token's lowest value, and the centre with the bias.
        self.rest = torch.vstack([weight[:, self.exact].T, whole.sum(1) * self.steps, constant])

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            states = states.float()  # (tokens, inputs)
            evened = torch.addcmul(self.shift, states, self.gain)
            low, high = evened.amin(1, keepdim=True), evened.amax(1, keepdim=True)  # (tokens, 1)
            step = ((high - low) / 255).clamp_(min=1e-12)
            # The cast rounds down. It is several times faster by way of int16.
            whole = evened.sub_(low - step / 2).div_(step).to(torch.int16).to(torch.uint8)
            left_out = torch.hstack([states[:, self.exact], low, torch.ones_like(low)])
            return _product(whole, self.packed, self.steps).mul_(step).addmm_(left_out, self.rest)


def require_support(backbone: Backbone) -> None:
    if not backbone.is_packed or backbone.config.model_type == "albert":  # Its one layer meets inputs of many sizes.
        raise InputError("int8 works on the usual BERT, RoBERTa, XLM-R, DeBERTa and ModernBERT backbones. Remove it.")


def is_faster() -> bool:
    """Whether this machine has the kernels and gains by them. A GPU is faster in its own 16 bits."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return hardware().device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def int8_stack(backbone: Backbone, start: int, stop: int) -> Stack:
    """Frozen layers `start` to `stop` - 1. A layer comes out the same in whichever range it is."""
    items = backbone.tokenize(_SAMPLE, backbone.limit(64))
    sample, stack = Packed(items, hardware().device), backbone.stack(start, stop, trained=False).eval()
    with torch.no_grad(), hardware().autocast():
        if start:
            below = backbone.stack(0, start, trained=False).eval().for_cache(sample)
            for item, states in zip(items, below.split(sample.lengths.tolist()), strict=True):
                item.states = states
        _quantize(stack, sample)
    return stack


def _quantize(stack: Stack, sample: Packed) -> None:
    """Replace the linear layers of `stack`, after watching what they are given on `sample`."""
    modules = (module for layer in stack.layers() for module in layer.modules())
    places = [(module, *child) for module in modules for child in module.named_children()]
    inputs: dict[nn.Module, list[Tensor]] = {child: [] for _, _, child in places if type(child) is nn.Linear}
    hooks = [linear.register_forward_pre_hook(lambda linear, args: inputs[linear].append(args[0])) for linear in inputs]
    stack.for_cache(sample)
    for hook in hooks:
        hook.remove()
    with torch.autocast("cpu", enabled=False):
        for parent, name, child in places:
            if isinstance(child, nn.Linear) and (seen := inputs.pop(child, None)):
                setattr(parent, name, Int8Linear(child, torch.cat(seen)))


def _product(whole: Tensor, packed: Tensor, steps: Tensor) -> Tensor:
    """(tokens, inputs) in uint8 times the packed weights, as (tokens, outputs) in float32."""
    zeros = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        whole, 1.0, 0, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _largest_weight() -> int:
    """A CPU without VNNI adds pairs of products in 16 bits, which weights of more than 7 bits would overflow."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    product = _product(torch.full((64, 64), 255, dtype=torch.uint8), packed, torch.ones(64))
    return 127 if (product == 64 * 255 * 127).all() else 63
