"""What a member needs on disk: finding it, hashing it, and listing it for export and Ray."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from outfold import own_code
from outfold.backbones.hub import checkpoint_files, digest_checkpoint, earlier_digests, locate
from outfold.config.member import Need
from outfold.files import digest, digest_file
from outfold.runs.folders import Folders

SOURCE = "source"  # The key of a user's module among a member's files.
_COPY_SECONDS = 1  # Files that are copied together get times about this far apart.


def find(folders: Folders, need: Need, download: bool) -> Path:
    if need.kind == "backbone":
        return locate(need.name, folders.toml.parent, download)
    return own_code.find_source(need.name, folders.toml.parent) if need.kind == "code" else folders.data_file(need.name)


def content_digest(setting: str, path: Path) -> str:
    if setting == SOURCE:
        return own_code.digest_source(path)
    return digest_checkpoint(path) if path.is_dir() else digest(digest_file(path))


def carried(setting: str, path: Path) -> tuple[dict[str, Path], str]:
    """The files to copy into a new folder, by their paths there, and the path there that stands for `path`."""
    if path.is_dir():
        return {file.name: file for file in checkpoint_files(path)}, "."
    files = own_code.source_files(path) if setting == SOURCE else {path.name: path}
    return files, next(iter(files))


def is_unchanged(setting: str, path: Path, record: Mapping[str, Any], written: float) -> bool:
    """Whether `path` holds what a member was trained on. Its record was `written` at that time."""
    if setting not in record.get("digests", {}):
        return False
    if "contents" in record:
        return record["contents"][setting] == content_digest(setting, path)
    # Release 0.2.0 hashed more of a backbone's files, and none of a module's helpers.
    if path.is_dir():
        return record["digests"][setting] in earlier_digests(path)
    helpers = own_code.helper_modules(path) if setting == SOURCE else ()
    edited = any(helper.stat().st_mtime > written + _COPY_SECONDS for helper in helpers)
    return not edited and record["digests"][setting] == digest(digest_file(path))


def job_digest(setting: str, path: Path, records: Iterable[tuple[Mapping[str, Any], float]]) -> str:
    """What stands for `path` in a job's hash: the digest that stored jobs know it by, or else that of its content."""
    known = (record["digests"][setting] for record, written in records if is_unchanged(setting, path, record, written))
    return next(known, None) or content_digest(setting, path)
