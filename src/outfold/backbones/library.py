"""Any architecture, through the library's own forward pass on padded batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from outfold.backbones.packing import Packed
from outfold.backbones.stack import Stack
from outfold.backbones.weights import make_trainable, share


@dataclass(frozen=True)
class Anatomy:
    """What must be known of a model to run a range of its layers. `probes.examine` finds it out."""

    causal: bool = False
    layers: str | None = None  # The name of its list of layers, or None if it cannot be cut.
    outputs: int = 0  # The length of the tuple that a layer returns, or 0 for a bare tensor.


class Skipped(nn.Module):
    """Stands in for a layer outside the range, so that the model still makes its own masks and positions."""

    def __init__(self, layer: nn.Module, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.gives: Tensor | None = None  # States to hand on in place of its input.
        # Some models ask each layer which mask it wants.
        vars(self).update({name: value for name, value in vars(layer).items() if isinstance(value, str)})

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        states = hidden_states if self.gives is None else self.gives
        return (states, *[None] * (self.outputs - 1)) if self.outputs else states


def model_twin(model: Any) -> Any:
    """A frozen twin that returns only its last states, and that lists a layer once for each time it runs."""
    twin = share(model)
    config = twin.config
    config.use_cache = config.output_hidden_states = False
    if config.model_type == "albert":
        groups, depth = twin.encoder.albert_layer_groups, config.num_hidden_layers
        twin.encoder.albert_layer_groups = nn.ModuleList(groups[n * len(groups) // depth] for n in range(depth))
        config.num_hidden_groups = depth
    return twin


def model_inputs(config: Any, batch: Packed) -> dict[str, Tensor]:
    """What a model is given beside the tokens themselves, each as (rows, width)."""
    inputs = {"attention_mask": batch.real.long()}
    if getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = batch.pad(batch.types)
    return inputs


class LibraryStack(Stack):
    """`self.model` is the library's model, with the layers outside the range skipped. Its final norm always runs."""

    def __init__(self, model: Any, anatomy: Anatomy, start: int, stop: int, dropout: float) -> None:
        super().__init__(model.config, start, stop)
        self.anatomy, self.causal = anatomy, anatomy.causal
        self.model = model_twin(model)
        self.embeddings = self.model.get_input_embeddings()
        slots = self._slots()
        for number in (*range(start), *range(stop, len(slots))):
            slots[number] = Skipped(slots[number], anatomy.outputs)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout

    def _slots(self) -> Any:
        return self.model.get_submodule(self.anatomy.layers) if self.anatomy.layers else []

    def layers(self) -> Sequence[nn.Module]:
        return list(self._slots())[self.start : self.stop]

    def unfreeze(self) -> None:
        if self.start:
            make_trainable(nn.ModuleList(self.layers()))
        else:  # Positions and norms train too. Only the vocabulary stays frozen.
            vocabulary = set(self.embeddings.parameters())
            make_trainable(nn.ParameterList(weight for weight in self.parameters() if weight not in vocabulary))

    def compile_layers(self) -> None:
        for module in self.layers() or [self.model]:
            module.compile(dynamic=True)

    def depths(self) -> dict[nn.Parameter, int]:
        depths = super().depths()
        if self.layers():  # A model lists its final norm after its layers.
            weights, top = list(depths), list(self.layers()[-1].parameters())[-1]
            last = next(number for number, weight in enumerate(weights) if weight is top)
            depths.update(dict.fromkeys(weights[last:], 0))
        return depths

    def look_up(self, batch: Packed) -> Tensor:
        return self.embeddings(batch.ids)

    def forward(self, batch: Packed, states: Tensor) -> Tensor:
        inputs = model_inputs(self.config, batch)
        if self.start == 0:
            return batch.unpad(self.model(inputs_embeds=batch.pad(states), **inputs)[0])
        with self._starting_from(self._swap(batch.pad(states))):
            return batch.unpad(self.model(input_ids=batch.pad(batch.ids), **inputs)[0])

    @contextmanager
    def _starting_from(self, states: Tensor) -> Iterator[None]:
        """While this lasts, the skipped layer below the range hands on `states`, whatever the model is given."""
        if self.start == 0:
            yield
            return
        below = self._slots()[self.start - 1]
        below.gives = states
        try:
            yield
        finally:
            below.gives = None

    def for_cache(self, batch: Packed) -> Tensor:
        """In float32, since states that no norm has touched can pass the largest float16.

        After the last layer they are the model's output, as in the library's own `hidden_states`.
        """
        states = self.embed(batch)
        is_top = self.stop >= len(self._slots())
        return (self(batch, states) if is_top else self.entering(self.stop, batch, states)).float()

    def entering(self, layer: int, batch: Packed, states: Tensor) -> Tensor:
        """The states on their way into `layer`."""
        seen: list[Tensor] = []

        def note(_: nn.Module, args: tuple, kwargs: dict) -> None:
            seen.append(args[0] if args else kwargs["hidden_states"])

        with self._slots()[layer].register_forward_pre_hook(note, with_kwargs=True):
            self(batch, states)
        return self._tokens_of(batch, seen[-1])

    def _tokens_of(self, batch: Packed, states: Tensor) -> Tensor:
        """From states as the model's layers hold them to (tokens, width)."""
        return batch.unpad(self._swap(states))

    def _swap(self, padded: Tensor) -> Tensor:
        """Between our (rows, width, ...) and the order that the model's layers use."""
        return padded.transpose(0, 1) if self.config.model_type == "xlnet" else padded
