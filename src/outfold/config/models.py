"""The built-in kinds of model, by the name that `model` gives them. A new kind needs one line here."""

from pkgutil import resolve_name
from typing import Any

from outfold.config.member import Custom, Member

# Each names the class of its settings. That class's module is imported to check a TOML file, so it imports torch late.
MODELS = {
    "linear": "outfold.members.linear:LinearSettings",
    "encoder": "outfold.members.encoder:EncoderSettings",
    "decoder": "outfold.members.decoder:DecoderSettings",
    "frozen": "outfold.members.frozen:FrozenSettings",
    "lightgbm": "outfold.members.boosted:LightGBMSettings",
    "token_linear": "outfold.members.tokens.linear:TokenLinearSettings",
    "token_encoder": "outfold.members.tokens.encoder:TokenEncoderSettings",
    "span_trees": "outfold.members.tokens.span_trees:SpanTreesSettings",
    "choice_linear": "outfold.members.choice.settings:ChoiceLinearSettings",
    "choice_encoder": "outfold.members.choice.settings:ChoiceEncoderSettings",
    "overlap": "outfold.members.choice.settings:OverlapSettings",
    "nli": "outfold.members.choice.settings:NLISettings",
    "kkt": "outfold.papers.kkt.settings:KKTSettings",
    "bilstm": "outfold.papers.humor.settings:BiLSTMSettings",
    "simpletransformers": "outfold.papers.humor.settings:SimpleTransformersSettings",
}

# What the general kinds of model become where a task scores options or tokens, and not rows.
FOR_UNIT: dict[tuple[str, str], dict[str, Any]] = {
    ("linear", "option"): {"model": "overlap"},
    ("encoder", "option"): {"model": "choice_encoder"},
    ("linear", "token"): {"model": "token_linear"},
    ("encoder", "token"): {"model": "token_encoder"},
}


def settings_class(model: str) -> type[Member]:
    return Custom if ":" in model else resolve_name(MODELS[model])
