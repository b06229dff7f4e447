"""Reading a checkpoint. Whatever would otherwise train on noise, or fail half way through a run, is refused here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from outfold.errors import InputError, OutfoldError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # It warns of a cast in every 8-bit product.


@contextmanager
def refusing(folder: Path, action: str) -> Iterator[None]:
    """The library has many kinds of failure for a checkpoint that it cannot use, and all have one remedy."""
    try:
        yield
    except (OutfoldError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"transformers {transformers.__version__} could not {action} the backbone in {folder} "
            f"({type(error).__name__}: {cause}). Choose a text encoder or a causal language model that it supports."
        ) from error


def load_config(folder: Path) -> Any:
    with refusing(folder, "read"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(
            f"The backbone in {folder} is a {config.model_type}, which has both an encoder and a decoder. "
            "Choose an encoder such as RoBERTa or DeBERTa, or a causal language model."
        )
    return config


def load_tokenizer(folder: Path) -> Any:
    with refusing(folder, "load the tokenizer of"):
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_model(folder: Path, with_classifier: bool) -> tuple[Any, bool]:
    """The model in float32, and whether its classifier, if one was asked for, came from the checkpoint."""
    kind = transformers.AutoModelForSequenceClassification if with_classifier else transformers.AutoModel
    # A missing pooler is drawn at random. Neither may it differ between runs, nor use up the first fold's numbers.
    with refusing(folder, "load"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    require_weights(folder, model, report)
    return model.eval(), not report["missing_keys"]


def require_weights(folder: Path, model: Any, report: dict[str, Any]) -> None:
    """Refuse a model whose body the checkpoint did not fill. `report` is the library's account of the loading."""
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    missing = sorted(key for key in report["missing_keys"] if key.startswith(prefix) and "pooler" not in key)
    if missing:
        unused = sorted(report["unexpected_keys"])
        found = f" It holds other names, such as {unused[0]}." if unused else ""
        raise InputError(
            f"The backbone in {folder} lacks {len(missing)} of the weights of a {model.config.model_type}, such as "
            f"{missing[0]}, and they would be random.{found} Save the transformers model itself with save_pretrained, "
            "not a wrapper around it, or choose a checkpoint that needs no code of its own."
        )
