"""A long fold's state, saved every few minutes."""

import time
from pathlib import Path
from typing import Any

import torch

from outfold.console import note
from outfold.files import atomic
from outfold.training.device import hardware

EVERY_SECONDS = 180.0


class Checkpoint:
    """`layout` describes the state, which another release or another precision may have saved in another form."""

    def __init__(self, path: Path | None, layout: list[Any]) -> None:
        self.path, self.layout, self._saved = path, layout, time.monotonic()

    def due(self) -> bool:
        return self.path is not None and time.monotonic() - self._saved >= EVERY_SECONDS

    def save(self, state: dict[str, Any]) -> None:
        assert self.path
        random = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if hardware().device.type == "cuda" else [])]
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            torch.save(state | {"random": random, "layout": self.layout}, file)
        self._saved = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        if self.path is None or not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # Whatever torch calls it, the remedy is the same.
            note(f"{self.path} is damaged; this fold starts again.")
            return None
        if state.get("layout") != self.layout:
            note(f"{self.path} was saved by another release or in another precision; this fold starts again.")
            return None
        torch.set_rng_state(state["random"][0])
        if hardware().device.type == "cuda":
            torch.cuda.set_rng_state_all(state["random"][1 : 1 + torch.cuda.device_count()])
        note(f"Going on from the checkpoint at step {state['step']}.")
        return state
