"""The training loop of every torch model."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from outfold.console import progress
from outfold.tasks import Values
from outfold.training.batching import Splitter
from outfold.training.checkpoint import Checkpoint
from outfold.training.device import announce_hardware, hardware
from outfold.training.losses import Losses, LossLog
from outfold.training.network import Network
from outfold.training.optimizer import Optimizer
from outfold.training.recipe import Recipe


def train(
    network: Network,
    items: Sequence[Any],
    labels: Values,
    recipe: Recipe,
    seed: int,
    checkpoint_path: Path | None = None,
    judge: Callable[[], float] | None = None,
    row_weights: np.ndarray | None = None,
) -> Losses:
    """Train in place. With a `judge` (higher is better), the network ends as it was after its best epoch."""
    announce_hardware()
    network.objective.standardise(labels)
    table, known = network.objective.table(labels)
    worth = known * np.array([recipe.loss_weights.get(name, 1.0) for name in network.objective.targets])
    worth = worth if row_weights is None else worth * row_weights[:, None]
    usable = np.flatnonzero(known.any(1))
    per_epoch = math.ceil(len(usable) / (recipe.batch_size * recipe.accumulate))
    steps = math.ceil(recipe.epochs * per_epoch)
    splitter = Splitter(np.array([len(item) for item in items]), recipe.batch_size, network.is_one_token())
    optimizer = Optimizer(network, recipe)

    def learn(rows: np.ndarray, step: int) -> Tensor:
        optimizer.zero_grad()
        counts = known[rows].sum(0).clip(1)  # Of the whole batch, so that its parts add up to one pass.
        loss = torch.zeros((), device=hardware().device)
        for part in splitter.split(rows):
            batch = network.collate([items[row] for row in part])
            loss += _add_gradients(network, optimizer, recipe, batch, table[part], worth[part] / counts)
        optimizer.step(_schedule(recipe, step, steps))
        return loss

    checkpoint = Checkpoint(checkpoint_path, optimizer.layout())
    first, log = 0, LossLog(steps, [])
    best: dict[str, Any] = {"score": -math.inf, "epoch": 0, "weights": None}
    if state := checkpoint.load():
        network.restore(state["weights"])
        optimizer.restore(state["optimizer"])
        first, best, log.points = state["step"], state["best"], state["losses"]
    with optimizer.halving(), progress("training", steps - first) as advance:
        for step in range(first, steps):
            epoch, place = divmod(step, per_epoch)
            if place == 0 or step == first:
                batches = np.array_split(np.random.default_rng([seed, epoch]).permutation(usable), per_epoch)
                network.train()
            log.add(step + 1, splitter.fitting(partial(learn, batches[place], step)))
            advance(1, str(log))
            if step + 1 == steps:
                log.close(steps)
            if judge and (place + 1 == per_epoch or step + 1 == steps):
                log.check(step + 1)
                if (score := judge()) > best["score"]:
                    with optimizer.exact_weights():
                        kept = {name: weight.clone() for name, weight in network.learned().items()}
                    best = {"score": score, "epoch": epoch, "weights": kept}
                elif recipe.patience and epoch - best["epoch"] >= recipe.patience:
                    log.close(step + 1)
                    break
            if checkpoint.due():
                log.check(step + 1)
                state = {"step": step + 1, "optimizer": optimizer.state(), "best": best, "losses": log.points}
                with optimizer.exact_weights():
                    checkpoint.save(state | {"weights": network.learned()})
    if best["weights"]:
        network.restore(best["weights"])
    return log.points


def _add_gradients(
    network: Network, optimizer: Optimizer, recipe: Recipe, batch: Any, wanted: Any, shares: np.ndarray
) -> Tensor:
    """One pass forward and back, and with `adversarial` a second one. Returns the first one's loss."""

    def one_pass(push: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        with hardware().autocast():
            states = network.embed(batch)  # (tokens, width)
            if push is not None:
                states = states + push
            elif recipe.adversarial:
                states.requires_grad_().retain_grad()
            loss = network.objective.loss(network(batch, states), wanted, shares, recipe.loss)
        optimizer.backward(loss)
        return loss.detach(), states.detach(), states.grad if push is None and recipe.adversarial else None

    loss, states, gradient = one_pass(None)
    if gradient is not None:  # FGM: each token moves against the model by a share of its own length.
        direction = F.normalize(gradient.nan_to_num_(0, 0, 0), dim=-1)
        one_pass(direction.mul_(recipe.adversarial * states.norm(dim=-1, keepdim=True)))
    return loss


def _schedule(recipe: Recipe, step: int, steps: int) -> float:
    """The share of the peak learning rate at this step."""
    warmup = round(recipe.warmup if recipe.warmup >= 1 else recipe.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    return 1.0 if recipe.schedule == "constant" else (steps - step) / (steps - warmup)
