"""Where a backbone's files are. This needs no torch, so a run can check all of them before it trains anything."""

from pathlib import Path

from outfold.errors import InputError
from outfold.files import files_in

_DESCRIPTIONS = ["*.json", "*.txt", "*.model", "*.codes"]
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that decide what a checkpoint computes."""
    weights = next((pattern for pattern in _WEIGHTS if any(folder.glob(pattern))), _WEIGHTS[0])
    return [file for file in files_in(folder) if any(map(file.match, [*_DESCRIPTIONS, weights]))]


def _is_whole(folder: Path) -> bool:
    vocabulary = ("tokenizer.json", "vocab.*", "*.model")
    return all(any(any(folder.glob(name)) for name in names) for names in (["config.json"], _WEIGHTS, vocabulary))


def locate(name: str, beside: Path) -> Path:
    """The folder of a checkpoint, given as a folder or a hub name. The hub is asked only for what is not on disk."""
    for folder in (beside / Path(name).expanduser(), Path(name)):
        if folder.is_dir():
            if not _is_whole(folder):
                raise InputError(f"{folder} lacks a config.json, weights or a tokenizer. Save all three there.")
            return folder.absolute()

    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        for weights in _WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=[*_DESCRIPTIONS, weights], ignore_patterns=["*/*"]))
            if _is_whole(folder):
                return folder
        cause = "it has no PyTorch weights or no tokenizer"
    except Exception as error:  # The hub client has a dozen kinds of failure, and all have one remedy here.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"
    raise InputError(
        f"The backbone '{name}' is not a folder and could not be fetched from the Hugging Face hub ({cause}). "
        "Check the name and the connection."
    )
