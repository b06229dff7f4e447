"""A checkpoint: its tokenizer, its limits and its layers."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers

from outfold.backbones.packing import Tokens
from outfold.backbones.stack import Stack, WholeStack, stack_class
from outfold.backbones.tokenizing import Keep, Row, Tokenizer
from outfold.errors import InputError
from outfold.training.device import hardware

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Backbone:
    def __init__(self, folder: Path, digest: str) -> None:
        self.folder, self.digest = folder, digest
        self.config = transformers.AutoConfig.from_pretrained(folder)
        self.depth: int = self.config.num_hidden_layers
        self.family = stack_class(self.config)
        self.classes = {str(label).lower(): int(i) for i, label in self.config.id2label.items()}

    @cached_property
    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.folder)

    @property
    def is_nli(self) -> bool:
        return "entailment" in self.classes

    @cached_property
    def pretrained(self) -> Any:
        """Loaded once for all folds, and never trained: a stack trains its own copy."""
        kind = transformers.AutoModelForSequenceClassification if self.is_nli else transformers.AutoModel
        with torch.random.fork_rng(devices=[]):  # Or the first fold would draw other numbers than the rest.
            torch.manual_seed(0)
            return kind.from_pretrained(self.folder, dtype=torch.float32).eval()

    def layer_range(self, layers: tuple[int, int] | None) -> tuple[int, int]:
        if layers and layers[1] > self.depth:
            raise InputError(f"its backbone has only {self.depth} layers. Lower the layers to fit.")
        return (0, self.depth) if layers is None or self.family is WholeStack else layers

    def stack(self, start: int, stop: int, dropout: float = 0.0, trained: bool = True) -> Stack:
        # Moving to a GPU happens in place, so there even a frozen stack needs its own copy.
        copied = trained or hardware().device.type != "cpu"
        return self.family(self.pretrained.base_model, start, stop, dropout, copied).to(hardware().device)

    def limit(self, wanted: int) -> int:
        """`wanted`, capped at the longest input that the checkpoint takes."""
        positions = getattr(self.config, "max_position_embeddings", -1)
        if self.config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer"):
            positions -= self.config.pad_token_id + 1
        return min(wanted, self.tokenizer.model_max_length, positions if positions > 0 else wanted)

    def tokenize(self, texts: Sequence[Row], limit: int, keep: Keep = "start") -> list[Tokens]:
        """One input of at most `limit` tokens for each row of text columns: the first column, paired with the rest.

        `keep` says what is left of a column that is too long: its "start", its "end", or "both" in equal parts.
        """
        return self._tokenizer.cut(texts, limit, keep)

    def windows(self, texts: Sequence[Row], limit: int) -> list[list[Tokens]]:
        """For each row, one or more overlapping inputs with `offsets`, which together hold the whole first column.

        `windows([], limit)` checks that the tokenizer gives offsets.
        """
        return self._tokenizer.windows(texts, limit)

    def tokens(self, ids: Sequence[int], types: Sequence[int], branches: Sequence[int] | None = None) -> Tokens:
        """An input from ids that the caller has put together."""
        return self._tokenizer.tokens(ids, types, branches)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer, getattr(self.config, "type_vocab_size", 1))


@lru_cache(maxsize=2)
def open_backbone(folder: Path, digest: str) -> Backbone:
    return Backbone(folder, digest)
