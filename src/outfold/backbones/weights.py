"""Modules that share a checkpoint's weights. All folds use one loaded checkpoint, and copy only what they train."""

import copy

from torch import nn


def share[M: nn.Module](module: M) -> M:
    """A frozen twin of `module` on the same memory. Moving, casting or editing the twin leaves the original alone."""
    twins = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in module.parameters()}
    return copy.deepcopy(module, twins)


def make_trainable(module: nn.Module) -> None:
    """Give a twin its own copy of its weights, to train."""
    for weight in module.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.clone()
            weight.requires_grad_(True)
