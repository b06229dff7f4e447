"""From gradients to new weights: clipping, loss scaling, the update, and matrices in half precision on a CPU."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from outfold.training.device import hardware
from outfold.training.network import Network
from outfold.training.recipe import Recipe


class Optimizer:
    """The recipe's optimizer for a network.

    A CPU spends much of a bf16 step on casting weights and gradients. So inside `with optimizer.halving():` the
    network's matrices are bf16, and the optimizer keeps the exact ones. It updates them one at a time, while each
    is still in the processor's cache.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.clip = recipe.clip
        self.rates = {weight: rate for weight, rate in network.rates(recipe.lr).items() if weight.requires_grad}
        device, dtype = hardware().device, hardware().dtype
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        halved = network.matrices() if device.type == "cpu" and dtype == torch.bfloat16 else []
        self.exact = {weight: nn.Parameter(weight.data) for weight in halved if weight in self.rates}
        others = {weight: rate for weight, rate in self.rates.items() if weight not in self.exact}
        self.parts = [_torch_optimizer(others, recipe)]
        self.parts += [_torch_optimizer({exact: self.rates[weight]}, recipe) for weight, exact in self.exact.items()]
        self._gradient = torch.empty(max((weight.numel() for weight in self.exact), default=0))

    @contextmanager
    def halving(self) -> Iterator[None]:
        self._hand_over(torch.bfloat16)
        try:
            yield
        finally:
            self.zero_grad()
            self._hand_over(torch.float32)

    @contextmanager
    def exact_weights(self) -> Iterator[None]:
        """Interrupts `halving`, to read the weights in full precision."""
        self._hand_over(torch.float32)
        try:
            yield
        finally:
            self._hand_over(torch.bfloat16)

    def _hand_over(self, dtype: torch.dtype) -> None:
        for weight, exact in self.exact.items():
            weight.data = exact.data.to(dtype)

    def zero_grad(self) -> None:
        for weight in self.rates:
            weight.grad = None

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, share: float) -> None:
        """Update every weight, at this share of its peak learning rate."""
        for group in (group for part in self.parts for group in part.param_groups):
            group["lr"] = group["peak"] * share
        main, factor = self.parts[0], None
        try:
            self.scaler.unscale_(main)
            if self.clip:
                gradients = [weight.grad for weight in self.rates if weight.grad is not None]
                norm = torch.nn.utils.get_total_norm(gradients, foreach=True).float()
                others = [weight for weight in self.rates if weight not in self.exact]
                torch.nn.utils.clip_grads_with_norm_(others, self.clip, norm, foreach=True)
                factor = (self.clip / (norm + 1e-6)).clamp(max=1)
            self.scaler.step(main)
        except torch.OutOfMemoryError:  # The first step makes the optimizer's state, and may have made only part of it.
            for state in main.state.values():
                if "step" in state and "exp_avg_sq" not in state:
                    state.clear()
            self.scaler.update(self.scaler.get_scale())
            raise
        self.scaler.update()
        for part, (weight, exact) in zip(self.parts[1:], self.exact.items(), strict=True):
            if weight.grad is not None:
                exact.grad = self._gradient[: exact.numel()].view_as(exact).copy_(weight.grad)
                if factor is not None and factor < 1:
                    exact.grad.mul_(factor)
                part.step()
                weight.data.copy_(exact.data)
        self.zero_grad()

    def layout(self) -> list[int]:
        """How many weights each part of `state` covers."""
        return [sum(len(group["params"]) for group in part.param_groups) for part in self.parts]

    def state(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts], "scaler": self.scaler.state_dict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _torch_optimizer(rates: Mapping[nn.Parameter, float], recipe: Recipe) -> torch.optim.Optimizer:
    alike = defaultdict(list)
    for weight, rate in rates.items():
        alike[rate, recipe.weight_decay if weight.ndim > 1 else 0.0].append(weight)
    groups = [{"params": weights, "peak": rate, "weight_decay": decay} for (rate, decay), weights in alike.items()]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=True, foreach=True)
    return torch.optim.AdamW(groups, fused=True)
