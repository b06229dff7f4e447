"""Kaggle unpacks the archives in a dataset. An export holds them with every bit flipped, so that none is taken for one.

Weights can be archives too: torch.save, np.savez and Keras all write zip files.
"""

import atexit
import shutil
import tempfile
from pathlib import Path

_MASKED = ".masked"
_ARCHIVE_SUFFIXES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar", ".7z", ".rar")
_ARCHIVE_STARTS = (b"PK\x03\x04", b"\x1f\x8b\x08", b"BZh9", b"\xfd7zXZ")
_FLIPPED = bytes(range(255, -1, -1))


def mask_archives(folder: Path) -> None:
    for file in [file for file in folder.rglob("*") if file.is_file() and _is_archive(file)]:
        _copy_flipped(file, file.with_name(file.name + _MASKED))
        file.unlink()


def unmasked(folder: Path) -> Path:
    """The folder as it was before `mask_archives`: itself, or a twin of links that lasts as long as this process."""
    if not any(folder.rglob(f"*{_MASKED}")):
        return folder
    twin = Path(tempfile.mkdtemp(prefix="outfold-"))
    atexit.register(shutil.rmtree, twin, ignore_errors=True)
    for file in filter(Path.is_file, folder.rglob("*")):
        place = twin / file.relative_to(folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == _MASKED:
            _copy_flipped(file, place.with_suffix(""))
        else:
            place.symlink_to(file)
    return twin


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (*_ARCHIVE_SUFFIXES, _MASKED) or file.read(8).startswith(_ARCHIVE_STARTS)


def _copy_flipped(source: Path, copy: Path) -> None:
    with source.open("rb") as reader, copy.open("wb") as writer:
        while block := reader.read(1 << 24):
            writer.write(block.translate(_FLIPPED))
