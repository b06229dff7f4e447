"""Training through the simpletransformers library, one model for each target, as the humor paper did."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from scipy.special import softmax

from outfold.data.text import Text
from outfold.members.base import Training, labelled
from outfold.members.pretrained import OnBackbone
from outfold.tasks import Values
from outfold.training.device import hardware

_TYPES = {"xlm-roberta": "xlmroberta"} | {name: name for name in ("bert", "roberta", "albert", "xlnet", "distilbert")}


class SimpleTransformers(OnBackbone):
    models: dict[str, Any]

    def check(self) -> None:
        assert self.backbone.tokenizer  # Opening them finds a damaged checkpoint.

    def prepare(self, texts: Sequence[Text]) -> list[list[str]]:
        return [[text.parts[0], *([" ".join(text.parts[1:])] if text.parts[1:] else [])] for text in texts]

    def _new(self, name: str, seed: int = 1) -> Any:
        from simpletransformers.classification import ClassificationArgs, ClassificationModel

        target, settings = self.targets[name], self.settings
        # Keywords, not a dict: the library ignores a misspelt key.
        arguments = ClassificationArgs(
            regression=not target.head.gives_probabilities,
            num_train_epochs=settings.epochs,
            train_batch_size=settings.batch_size,
            learning_rate=settings.lr,
            max_seq_length=self.limit,
            manual_seed=seed,
            silent=True,
            no_save=True,
            no_cache=True,
            save_steps=-1,
            save_model_every_epoch=False,
            overwrite_output_dir=True,
            use_multiprocessing=False,
            use_multiprocessing_for_evaluation=False,
        )
        model = ClassificationModel(
            settings.model_type or _TYPES.get(self.backbone.config.model_type, "auto"),
            str(self.backbone.folder),
            num_labels=len(target.classes) if target.head.gives_probabilities else 1,
            args=arguments,
            use_cuda=hardware().device.type == "cuda",
            ignore_mismatched_sizes=True,
        )
        model.model.float()
        model.args.model_name = ""  # It would take a folder named like fold-3 for a checkpoint at step 3.
        return model

    def fit(self, items: Sequence[list[str]], labels: Values, training: Training) -> None:
        self.models = {}
        self.context.cache.mkdir(parents=True, exist_ok=True)
        for name, target in self.targets.items():
            rows = labelled(labels[name])
            values = labels[name][rows].argmax(1) if target.has_columns else labels[name][rows]
            table = pd.DataFrame(
                [items[row] for row in rows], columns=["text_a", "text_b"] if items[0][1:] else ["text"]
            )
            table["labels"] = values.round().astype(int) if target.head.gives_probabilities else values
            self.models[name] = model = self._new(name, training.seed)
            with tempfile.TemporaryDirectory(dir=self.context.cache) as scratch, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model.args.output_dir = model.args.cache_dir = model.args.tensorboard_dir = scratch
                model.train_model(table)
            model.model.zero_grad()

    def predict(self, items: Sequence[list[str]]) -> Values:
        values = {}
        for name, target in self.targets.items():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                outputs = self.models[name].predict([item if item[1:] else item[0] for item in items])[1]
            outputs = np.reshape(outputs, (len(items), -1)).astype(float)
            outputs = outputs if not target.head.gives_probabilities else softmax(outputs, axis=1)
            values[name] = outputs if target.has_columns else outputs[:, -1]
        return values

    def save(self, folder: Path) -> None:
        together = torch.nn.ModuleList(model.model for model in self.models.values())
        save_file(
            {key: weight.contiguous() for key, weight in together.state_dict().items()}, folder / "weights.safetensors"
        )

    def load(self, folder: Path) -> None:
        self.models = {name: self._new(name) for name in self.targets}
        together = torch.nn.ModuleList(model.model for model in self.models.values())
        together.load_state_dict(load_file(folder / "weights.safetensors"))
