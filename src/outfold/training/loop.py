"""The training loop of every torch model."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from outfold.console import progress
from outfold.errors import TrainingError
from outfold.tasks import Values
from outfold.training.batching import Splitter
from outfold.training.checkpoint import Checkpoint
from outfold.training.device import hardware
from outfold.training.network import Network
from outfold.training.recipe import Recipe

_CHECK_EVERY = 20  # Reading the loss makes the host wait for a GPU.


def train(
    network: Network,
    items: Sequence[Any],
    labels: Values,
    recipe: Recipe,
    seed: int,
    checkpoint_path: Path | None = None,
    judge: Callable[[], float] | None = None,
    row_weights: np.ndarray | None = None,
) -> None:
    """Train in place. With a `judge` (higher is better), the network ends as it was after its best epoch."""
    device = hardware().device
    network.objective.standardise(labels)
    table, known = network.objective.table(labels)
    worth = known * np.array([recipe.loss_weights.get(name, 1.0) for name in network.objective.targets])
    worth = worth if row_weights is None else worth * row_weights[:, None]
    usable = np.flatnonzero(known.any(1))
    per_epoch = math.ceil(len(usable) / (recipe.batch_size * recipe.accumulate))
    steps = math.ceil(recipe.epochs * per_epoch)
    splitter = Splitter(np.array([len(item) for item in items]), recipe.batch_size)
    optimizer = _optimizer(network, recipe)
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    scaler = torch.amp.GradScaler(device.type, enabled=hardware().dtype == torch.float16)

    def gradients(rows: np.ndarray) -> torch.Tensor:
        optimizer.zero_grad()
        counts = known[rows].sum(0).clip(1)  # Of the whole batch, so that its parts add up to one pass.
        total = torch.zeros((), device=device)
        for part in splitter.split(rows):
            batch = network.collate([items[row] for row in part])
            wanted, shares = table[part], worth[part] / counts
            push: Any = torch.zeros((), device=device)
            for second in range(2 if recipe.adversarial else 1):
                with hardware().autocast():
                    states = network.embed(batch)
                    if recipe.adversarial and not second:
                        push = torch.zeros_like(states, requires_grad=True)
                    loss = network.objective.loss(network(batch, states + push), wanted, shares, recipe.loss)
                scaler.scale(loss).backward()
                if push.requires_grad:  # FGM: each token moves against the model by a share of its own length.
                    direction = F.normalize(push.grad.nan_to_num(0, 0, 0), dim=-1)
                    push = recipe.adversarial * states.detach().norm(dim=-1, keepdim=True) * direction
                total += loss.detach()
        return total

    checkpoint = Checkpoint(checkpoint_path)
    first = 0
    best: dict[str, Any] = {"score": -math.inf, "epoch": 0, "weights": None}
    if state := checkpoint.load():
        network.restore(state["weights"])
        optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            scaler.load_state_dict(state["scaler"])
        first, best = state["step"], state["best"]
    losses = torch.zeros((), device=device)
    with progress("training", steps - first) as advance:
        for step in range(first, steps):
            epoch, place = divmod(step, per_epoch)
            if place == 0 or step == first:
                batches = np.array_split(np.random.default_rng([seed, epoch]).permutation(usable), per_epoch)
                network.train()
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * _schedule(recipe, step, steps)
            losses += splitter.fitting(partial(gradients, batches[place]))
            if recipe.clip:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(weights, recipe.clip, foreach=True)
            scaler.step(optimizer)
            scaler.update()
            advance(1)
            epoch_ends, save = place + 1 == per_epoch or step + 1 == steps, checkpoint.due()
            if (epoch_ends or save or step % _CHECK_EVERY == 0) and not losses.isfinite():
                raise TrainingError(f"the loss was not finite by step {step + 1}; lower lr")
            if judge and epoch_ends:
                if (score := judge()) > best["score"]:
                    kept = {name: weight.clone() for name, weight in network.learned().items()}
                    best = {"score": score, "epoch": epoch, "weights": kept}
                elif recipe.patience and epoch - best["epoch"] >= recipe.patience:
                    break
            if save:
                parts = {"optimizer": optimizer.state_dict(), "scaler": scaler.state_dict()}
                checkpoint.save({"step": step + 1, "weights": network.learned(), "best": best, **parts})
    optimizer.zero_grad()
    if best["weights"]:
        network.restore(best["weights"])


def _optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    alike = defaultdict(list)
    for weight, rate in network.rates(recipe.lr).items():
        if weight.requires_grad:
            alike[rate, recipe.weight_decay if weight.ndim > 1 else 0.0].append(weight)
    groups = [{"params": weights, "peak": rate, "weight_decay": decay} for (rate, decay), weights in alike.items()]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=True, foreach=True)
    return torch.optim.AdamW(groups, fused=True)


def _schedule(recipe: Recipe, step: int, steps: int) -> float:
    warmup = round(recipe.warmup if recipe.warmup >= 1 else recipe.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    return 1.0 if recipe.schedule == "constant" else (steps - step) / (steps - warmup)
