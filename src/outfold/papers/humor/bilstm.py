"""The humor paper's baseline (its section 3.3.1), in Keras 3 on torch."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outfold.console import note
from outfold.data.glove import Glove, load_glove
from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.papers.humor.settings import BiLSTMSettings
from outfold.training.device import hardware
from outfold.training.network import Network
from outfold.training.objective import Objective

_UNITS, _DENSE = 128, (512, 256, 128, 64)
_TAGS = ("<unknown>", "<allcaps>", "</allcaps>", "<elongated>")  # GloVe has no vectors for these; they are learned.


class Bidirectional(nn.Module):
    """torch's LSTM, since Keras's is a Python loop. Each row is reversed within its length, so padding comes last."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.ahead, self.back = (nn.LSTM(width, _UNITS, batch_first=True) for _ in range(2))
        for name, weight in self.named_parameters():
            if "weight_ih" in name:
                nn.init.kaiming_uniform_(weight, nonlinearity="relu")
            elif "weight_hh" in name:
                nn.init.orthogonal_(weight)
            else:  # Keras starts with the forget gate open.
                nn.init.zeros_(weight).data[_UNITS : 2 * _UNITS] = 0.5

    def forward(self, states: Tensor, mirror: Tensor) -> Tensor:
        def flip(x: Tensor) -> Tensor:
            return x.gather(1, mirror[..., None].expand_as(x))

        states = self.drop(states)
        return torch.cat([self.ahead(states)[0], flip(self.back(flip(states))[0])], -1)


class BiLSTMNetwork(Network):
    def __init__(self, keras: Any, glove: Glove, settings: BiLSTMSettings, objective: Objective) -> None:
        super().__init__()
        self.vectors, self.objective, width = glove.vectors, objective, glove.vectors.shape[1]
        self.tags = nn.Parameter(0.1 * torch.randn(len(_TAGS), width))
        self.recurrent = nn.ModuleList(Bidirectional(size, settings.lstm_dropout) for size in (width, 2 * _UNITS))
        # Left to itself, Keras takes any accelerator that it finds, even one that the rest of the network is not on.
        self.on_device = partial(keras.device, str(hardware().device))
        keras.utils.set_random_seed(torch.initial_seed() % 2**32)
        layers = [keras.Input((2 * _UNITS,))]
        for i, units in enumerate(_DENSE):
            layers.append(keras.layers.Dense(units, "relu", kernel_initializer="he_uniform", name=f"dense{i}"))
            # torch's dropout, whose random state a checkpoint holds.
            layers.append(
                keras.layers.Lambda(
                    lambda x: nn.functional.dropout(x, settings.dropout, self.training), lambda shape: shape
                )
            )
        with self.on_device():
            self.dense = keras.Sequential([*layers, keras.layers.Dense(objective.width, name="output")], name="head")

    def learned(self) -> dict[str, Tensor]:
        # Keras numbers its own names across a process, so they cannot name stored weights.
        own = {name: weight for name, weight in super().learned().items() if not name.startswith("dense.")}
        return own | {f"dense.{i}": weight.value.detach() for i, weight in enumerate(self.dense.trainable_weights)}

    def collate(self, items: Sequence[np.ndarray]) -> tuple[np.ndarray, Tensor]:
        lengths = np.array([len(item) for item in items])
        rows = np.zeros((len(items), lengths.max()), np.int64)
        rows[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(items)
        return rows, torch.from_numpy(lengths).to(hardware().device)

    def embed(self, batch: tuple[np.ndarray, Tensor]) -> Tensor:
        rows = torch.from_numpy(batch[0]).to(hardware().device)  # (texts, words)
        vectors = torch.from_numpy(self.vectors[batch[0].clip(0)]).to(hardware().device)  # (texts, words, width)
        tags = nn.functional.embedding((-1 - rows).clamp(min=0), self.tags)
        return torch.where(rows[..., None] < 0, tags, vectors)

    def forward(self, batch: tuple[np.ndarray, Tensor], states: Tensor) -> Tensor:
        last, places = batch[1] - 1, torch.arange(states.shape[1], device=states.device)
        mirror = torch.where(places <= last[:, None], last[:, None] - places, places)  # (texts, words)
        with torch.autocast(states.device.type, enabled=False):  # Too small to gain from 16 bits.
            for layer in self.recurrent:
                states = layer(states, mirror)
            ends = states[torch.arange(len(last)), last, :_UNITS], states[:, 0, _UNITS:]
            with self.on_device():
                return self.dense(torch.cat(ends, -1))  # From (texts, 2 * units) to (texts, outputs).


class BiLSTM(Neural):
    @cached_property
    def glove(self) -> Glove:
        return load_glove(self.context.files["glove"], self.context.digests["glove"], self.context.cache)

    def check(self) -> None:
        assert self.glove.rows  # Reading it finds a bad file.

    def cut(self, texts: Sequence[Text]) -> tuple[int, int]:
        limit = self.settings.max_length
        return sum(len(str(text).split()) > limit for text in texts), limit

    def prepare(self, texts: Sequence[Text]) -> list[np.ndarray]:
        """Rows of GloVe, with the tags and unknown words below 0. Words are split at spaces, as in the paper."""
        rows = self.glove.rows | {tag: -1 - i for i, tag in enumerate(_TAGS)}
        split = (str(text).split()[: self.settings.max_length] or [""] for text in texts)
        items = [np.array([rows.get(word, -1) for word in words]) for words in split]
        note(f"  GloVe covers {np.mean(np.concatenate(items) != -1):.1%} of the words in {len(items):,} texts.")
        return items

    def build(self) -> BiLSTMNetwork:
        os.environ["KERAS_BACKEND"] = "torch"
        os.environ.setdefault("KERAS_HOME", str(self.context.cache / "keras"))
        import keras

        return BiLSTMNetwork(keras, self.glove, self.settings, Objective(self.targets))
