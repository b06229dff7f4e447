"""Where a backbone's files are. This needs no torch, so a run can check all of them before it trains anything."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

from outfold.errors import InputError
from outfold.files import digest, digest_file, files_in, read_json, retried

_DESCRIPTIONS = ["*.json", "*.txt", "*.model", "*.codes", "*.jinja"]
_ALWAYS_READ = ["config.json", "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"]
_VOCABULARY = ["vocab*", "merges.txt", "*.model", "*.codes", "special_tokens_map.json", "added_tokens.json"]
_MOST_OPTIONAL_FILES = 12
_LONGEST_WAIT = 24 * 3600  # Seconds. The hub client cannot connect at all with a timeout of 25 days or more.
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def checkpoint_files(folder: Path) -> list[Path]:
    """The files to carry along with a checkpoint."""
    weights = next((pattern for pattern in _WEIGHTS if any(folder.glob(pattern))), _WEIGHTS[0])
    return [file for file in files_in(folder) if any(map(file.match, [*_DESCRIPTIONS, weights]))]


def _deciding_files(folder: Path) -> list[Path]:
    """The files that decide what a checkpoint computes. The hub's cache may or may not hold the others."""
    patterns = [*_ALWAYS_READ, *_WEIGHTS, *([] if (folder / "tokenizer.json").exists() else _VOCABULARY)]
    return [file for file in checkpoint_files(folder) if any(map(file.match, patterns))]


def digest_checkpoint(folder: Path) -> str:
    return digest({file.name: digest_file(file) for file in _deciding_files(folder)})


def earlier_digests(folder: Path) -> Iterator[str]:
    """Each digest that release 0.2.0 may have given this checkpoint. It hashed whichever descriptions were there."""
    found = {file.name: digest_file(file) for file in checkpoint_files(folder) if file.suffix != ".jinja"}
    optional = sorted(found.keys() - {file.name for file in _deciding_files(folder)})[:_MOST_OPTIONAL_FILES]
    for count in range(len(optional) + 1):
        for absent in combinations(optional, count):
            yield digest({name: own for name, own in found.items() if name not in absent})


def _is_passing(error: Exception) -> bool:
    """Whether the fault is the connection's or the server's, and not the name's."""
    from huggingface_hub import constants

    status = getattr(getattr(error, "response", None), "status_code", 500)
    return not constants.HF_HUB_OFFLINE and not isinstance(error, ValueError) and (status >= 500 or status == 429)


def _is_whole(folder: Path) -> bool:
    vocabulary = ("tokenizer.json", "vocab.*", "*.model")
    weights = _WEIGHTS[0] if any(folder.glob(_WEIGHTS[0])) else _WEIGHTS[1]
    for index in folder.glob(f"{weights}.index.json"):  # A download that was cut off leaves some shards out.
        if not all((folder / shard).exists() for shard in read_json(index)["weight_map"].values()):
            return False
    return all(any(any(folder.glob(name)) for name in names) for names in (["config.json"], _WEIGHTS, vocabulary))


def locate(name: str, beside: Path, download: bool = True) -> Path:
    """The folder of a checkpoint, given as a folder or a hub name. The hub is asked only for what is not on disk."""
    for folder in (beside / Path(name).expanduser(), Path(name)):
        if folder.is_dir():
            if not _is_whole(folder):
                raise InputError(f"{folder} lacks a config.json, weights or a tokenizer. Save all three there.")
            return folder.absolute()

    from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import GatedRepoError

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        for weights in _WEIGHTS if download else ():
            fetch = partial(snapshot_download, name, allow_patterns=[*_DESCRIPTIONS, weights], ignore_patterns=["*/*"])
            folder = Path(retried(fetch, _is_passing))
            if _is_whole(folder):
                return folder
        cause = "it has no PyTorch weights or no tokenizer" if download else "this command downloads nothing"
    except GatedRepoError:
        raise InputError(
            f"The backbone '{name}' is gated. Accept its licence at https://huggingface.co/{name}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except Exception as error:  # The hub client has a dozen kinds of failure, and all have one remedy here.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"
    raise InputError(
        f"The backbone '{name}' is not a folder and could not be fetched from the Hugging Face hub ({cause}). "
        "Check the name and the connection."
    )
