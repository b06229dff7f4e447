"""A checkpoint: its tokenizer, its limits and its layers."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from outfold.backbones import loading, probes
from outfold.backbones.library import Anatomy, LibraryStack, model_twin
from outfold.backbones.packed import packed_family
from outfold.backbones.packed.fallback import FallbackStack
from outfold.backbones.packing import Tokens
from outfold.backbones.stack import Stack
from outfold.backbones.tokenizing import Keep, Row, Tokenizer
from outfold.console import note
from outfold.errors import InputError
from outfold.training.device import hardware

# These number their positions from the one after the padding id.
_LIKE_ROBERTA = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text", "ibert", "luke"}
_LIKE_ROBERTA |= {"roberta-prelayernorm", "xlm-roberta-xl", "xmod"}


class Backbone:
    """The checkpoint in `folder`. `digest` names its contents. The weights are loaded when first needed.

    backbone = Backbone(folder, digest)
    items = backbone.tokenize([["a premise", "a hypothesis"]], backbone.limit(256))
    attach_states(items, backbone, 10, cache_folder)  # Layers 0 to 9, once for all folds.
    stack = backbone.stack(10, 12)  # Layers 10 and 11, to train.
    """

    def __init__(self, folder: Path, digest: str) -> None:
        self.folder, self.digest = folder, digest
        self.config = loading.load_config(folder).get_text_config()
        with loading.refusing(folder, "find the layers of"):
            self.depth: int = self.config.num_hidden_layers
        self.family = packed_family(self.config)
        self.classes = {str(label).lower(): int(number) for number, label in self.config.id2label.items()}

    @cached_property
    def tokenizer(self) -> Any:
        return loading.load_tokenizer(self.folder)

    @cached_property
    def _loaded(self) -> tuple[Any, bool]:
        return loading.load_model(self.folder, with_classifier="entailment" in self.classes)

    @property
    def pretrained(self) -> Any:
        """Loaded once for all folds, and never trained: a stack trains its own copy."""
        return self._loaded[0]

    @property
    def is_nli(self) -> bool:
        """Whether it comes with a trained classifier that has a class named entailment."""
        return "entailment" in self.classes and self._loaded[1]

    @cached_property
    def is_packed(self) -> bool:
        """Whether it runs on our own layers. It does only once they have been seen to agree with the library's."""
        if self.family is None:
            return False
        if probes.packed_agrees(self.pretrained.base_model, self.family, self.stated_limit(probes.LONGEST)):
            return True
        note(f"The backbone in {self.folder} is an unusual {self.config.model_type}, so it takes the general path.")
        return False

    @cached_property
    def anatomy(self) -> Anatomy:
        with loading.refusing(self.folder, "run"):
            return probes.examine(self.pretrained.base_model)

    @property
    def can_be_cut(self) -> bool:
        """Whether a range of its layers can run alone, which `layers` and the cache need."""
        return self.is_packed or self.anatomy.layers is not None

    @property
    def is_causal(self) -> bool:
        """Whether a token sees only those before it."""
        return not self.is_packed and self.anatomy.causal

    def layer_range(self, layers: tuple[int, int] | None) -> tuple[int, int]:
        """The range that a member's `layers` stands for, if this backbone can run it."""
        if layers is None or layers == (0, self.depth):
            return 0, self.depth
        if layers[1] > self.depth:
            raise InputError(f"its backbone has only {self.depth} layers. Lower the layers to fit.")
        if not self.can_be_cut:
            raise InputError(f"its {self.config.model_type} backbone runs only as a whole. Choose no layers.")
        return layers

    def stack(self, start: int, stop: int, dropout: float = 0.0, trained: bool = True, lora: int = 0) -> Stack:
        """Layers `start` to `stop` - 1 on the device. A stack that is not `trained` must run under autocast.

        With a `lora` rank, adapters train in place of the layers' own weights.
        """
        stack = self._frozen_stack(start, stop, dropout)
        if lora and isinstance(stack, FallbackStack):
            raise InputError(f"its backbone is an unusual {self.config.model_type}, which takes no lora. Remove it.")
        if trained and lora:
            from outfold.backbones.lora import add_lora

            add_lora(stack.layers() or [stack], lora)
        elif trained:
            stack.unfreeze()
        else:
            for weight in stack.matrices():  # Once, and not in every pass.
                weight.data = weight.data.to(hardware().dtype)
        return stack.to(hardware().device)

    def _frozen_stack(self, start: int, stop: int, dropout: float) -> Stack:
        model = self.pretrained.base_model
        if self.family is not None:
            if self.is_packed:
                return self.family(model_twin(model), start, stop, dropout)
            with suppress(AttributeError):  # The library may no longer have the parts that our layers are made of.
                return FallbackStack(model, self.anatomy, start, stop, dropout, self.family)
        return LibraryStack(model, self.anatomy, start, stop, dropout)

    def limit(self, wanted: int) -> int:
        """`wanted`, capped at the longest input that the checkpoint takes."""
        # DeBERTa states a limit, but most of its checkpoints know only distances and have no table of positions.
        only_distances = not getattr(self.config, "position_biased_input", True)
        return wanted if only_distances else self.stated_limit(wanted)

    def stated_limit(self, wanted: int) -> int:
        """`wanted`, capped at what the checkpoint's config and tokenizer say."""
        positions = getattr(self.config, "max_position_embeddings", -1)
        if self.config.model_type in _LIKE_ROBERTA:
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
