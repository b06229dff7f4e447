"""An NLI checkpoint's own classifier, on our layers."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from outfold.backbones.backbone import Backbone
from outfold.backbones.packed import BertStack, DebertaStack
from outfold.errors import InputError
from outfold.members.choice.batch import Batch
from outfold.members.choice.inputs import Question
from outfold.training.device import hardware
from outfold.training.network import infer


def has_nli_head(backbone: Backbone) -> bool:
    return backbone.is_nli and issubclass(backbone.family or object, BertStack)


def require_nli_head(backbone: Backbone, name: str) -> None:
    if not has_nli_head(backbone):
        raise InputError(
            f"{name} must be a BERT, RoBERTa, ALBERT or DeBERTa checkpoint with a class named entailment, such as "
            "cross-encoder/nli-deberta-v3-xsmall."
        )


def pooler(backbone: Backbone) -> nn.Module:
    """A copy of the layer between the class token and the classifier, or a new one where there is none."""
    model, width = backbone.pretrained, backbone.config.hidden_size
    owners = (
        getattr(model, "pooler", None),
        getattr(model.base_model, "pooler", None),
        getattr(model, "classifier", None),
    )
    found = (getattr(owner, "dense", owner) for owner in owners)
    dense = next((layer for layer in found if isinstance(layer, nn.Linear) and layer.out_features == width), None)
    activation = nn.GELU() if backbone.family is DebertaStack else nn.Tanh()
    return nn.Sequential(copy.deepcopy(dense) if dense else nn.Linear(width, width), activation)


class Entailment(nn.Module):
    """From class tokens to (entailment, contradiction) logits. Checkpoints order their classes differently."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        classifier, classes = backbone.pretrained.classifier, backbone.classes
        self.pooler, self.classifier = pooler(backbone), copy.deepcopy(getattr(classifier, "out_proj", classifier))
        self.yes = classes["entailment"]
        self.no = classes.get("contradiction", int(self.yes == 0))

    def forward(self, summaries: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(summaries.device.type, enabled=False):
            logits = self.classifier(self.pooler(summaries.float()))
        return logits[:, self.yes], logits[:, self.no]


class Judge:
    """The untrained checkpoint, from layer `start` up."""

    def __init__(self, backbone: Backbone, start: int = 0) -> None:
        self.stack = backbone.stack(start, backbone.depth, trained=False).eval()
        self.head = Entailment(backbone).to(hardware().device)

    def __call__(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """For each question, (options, 2): the entailment and contradiction logits."""

        def run(chosen: Sequence[Question]) -> list[np.ndarray]:
            batch = Batch(chosen)
            summaries = self.stack.class_states(batch.packed, self.stack.embed(batch.packed), batch.summaries)
            logits = torch.stack(self.head(summaries), 1).cpu().numpy()
            return np.split(logits, np.cumsum([len(question.options) for question in chosen])[:-1])

        return infer(run, questions, "entailment")
