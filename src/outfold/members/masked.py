"""Masked-language-model training of a backbone. It reads no label, so one job serves all of a member's folds."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from outfold.data.text import Text
from outfold.errors import InputError, TrainingError
from outfold.members.base import Training
from outfold.members.pretrained import CuttingSettings, OnBackbone
from outfold.tasks import Values
from outfold.training.recipe import Recipe

if TYPE_CHECKING:
    from outfold.backbones.packing import Tokens


class MaskedSettings(CuttingSettings):
    """These come from the member that asks for it. Members that agree on all of them share one checkpoint."""

    implementation = "outfold.members.masked:MaskedLanguageModel"
    may_be_constant = True  # It predicts nothing.


class MaskedLanguageModel(OnBackbone):
    """What it saves is a whole Hugging Face checkpoint, so its job's folder is a backbone like any other."""

    def check(self) -> None:
        from outfold.members.networks.masked import load_with_head

        load_with_head(self.backbone)
        if self.backbone.tokenizer.mask_token_id is None:
            raise InputError("its backbone's tokenizer has no mask token. Remove mlm_steps, or choose another.")

    def prepare(self, texts: Sequence[Text]) -> list["Tokens"]:
        rows = [(*text.parts, *filter(None, text.options)) for text in texts]
        return self.backbone.tokenize(rows, self.limit, self.settings.keep)

    def fit(self, items: Sequence["Tokens"], labels: Values, training: Training) -> None:
        from outfold.members.networks.masked import Example, MaskedNetwork, Masker
        from outfold.training.device import hardware
        from outfold.training.loop import train

        settings, random = self.settings, np.random.default_rng(training.seed)
        masker = Masker(self.backbone.tokenizer)
        distinct = [item for item in {item.ids.tobytes(): item for item in items}.values() if len(masker.places(item))]
        if not distinct:
            raise TrainingError("its backbone's tokenizer knows no word of the texts, so there is nothing to mask")
        # The steps go round the texts as often as they need, with new masks each time.
        rows = np.resize(random.permutation(len(distinct)), settings.mlm_steps * settings.mlm_batch_size)
        examples = [Example(distinct[row], seed) for seed, row in enumerate(rows)]
        recipe = Recipe.model_validate(
            {"model": settings.model, "epochs": 1, "batch_size": settings.mlm_batch_size, "lr": settings.mlm_lr}
        )
        self.network = MaskedNetwork(self.backbone, masker).to(hardware().device)
        self.losses = train(self.network, examples, {"rows": rows}, recipe, training.seed, training.checkpoint)

    def predict(self, items: Sequence["Tokens"]) -> Values:
        return {}

    def save(self, folder: Path) -> None:
        self.network.model.save_pretrained(folder)
        self.backbone.tokenizer.save_pretrained(folder)

    def load(self, folder: Path) -> None:
        """Nothing to do: the members that need it open the folder as their backbone."""
