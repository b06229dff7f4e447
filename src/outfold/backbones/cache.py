"""The frozen layers' output, computed once and kept on disk. It never depends on a label, so all folds share it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from outfold.backbones.backbone import Backbone
from outfold.backbones.int8 import int8_stack, is_faster
from outfold.backbones.packing import Packed, Tokens
from outfold.backbones.stack import Stack
from outfold.console import progress
from outfold.files import cached, digest, is_intact
from outfold.training.device import announce_hardware, free_gpu_memory, hardware
from outfold.training.network import infer

_VERSION = 1
_SHARD_ROWS = 1024  # What an edited text or a kill costs.


def attach_states(items: Sequence[Tokens], backbone: Backbone, layer: int, folder: Path, int8: bool = False) -> None:
    """Give each item its states as they enter `layer`, mapped from disk. `int8` counts only where it is faster."""
    if layer == 0:
        return
    int8 = int8 and is_faster()
    version = [_VERSION, "int8"] if int8 else _VERSION if backbone.is_packed else [_VERSION, "library"]

    @cache
    def frozen(start: int) -> Stack:
        announce_hardware()
        return int8_stack(backbone, start, layer) if int8 else backbone.stack(start, layer, trained=False).eval()

    def run(start: int, chosen: Sequence[Tokens]) -> Sequence[torch.Tensor]:
        batch = Packed(chosen, hardware().device)
        return frozen(start).for_cache(batch).cpu().split(batch.lengths.tolist())

    def make(shard: Sequence[Tokens], name: str, path: Path) -> None:
        start = 0
        for lower in range(layer - 1, 0, -1):  # Go on from another member's pass, if there was one.
            below = folder / "states" / f"{name}-{lower}.npy"
            with suppress(OSError, ValueError, EOFError):
                if is_intact(below):
                    _hand_out(_map(below), shard)
                    start = lower
                    break
        np.save(path, torch.cat(infer(partial(run, start), shard, f"the next {len(shard):,} rows")).numpy())

    with progress(f"caching {layer} layers", sum(map(len, items))) as advance:
        # In any order, so that the workers on one machine do not queue for the same shard.
        for first in np.random.default_rng().permutation(range(0, len(items), _SHARD_ROWS)).tolist():
            shard = items[first : first + _SHARD_ROWS]
            for item in shard:
                item.states = None
            lengths = [len(item) for item in shard]
            tokens = np.concatenate([part for item in shard for part in (item.ids, item.types, item.positions())])
            name = digest(version, backbone.digest, lengths, tokens)
            states = cached(folder / "states" / f"{name}-{layer}.npy", partial(make, shard, name), _map)
            _hand_out(_on_device_if_room(states), shard)
            advance(sum(lengths))


def _map(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.load(path, mmap_mode="c"))


def _hand_out(states: torch.Tensor, shard: Sequence[Tokens]) -> None:
    for item, part in zip(shard, states.split([len(item) for item in shard]), strict=True):
        item.states = part


def _on_device_if_room(states: torch.Tensor) -> torch.Tensor:
    if hardware().device.type != "cuda":
        return states
    free, total = free_gpu_memory()
    return states.cuda() if free - states.nbytes > total / 2 else states
