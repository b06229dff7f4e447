"""A competition's download, as a folder or a zip: finding train, dev, test and the sample in it."""

import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from outfold.errors import InputError
from outfold.files import atomic
from outfold.tables.limits import check_bytes
from outfold.tables.reading import SUFFIXES, first_row
from outfold.tables.source import OPENERS, UNPACKING_ERRORS, files_of

_DEEPEST = 3  # Folders.
_DEV = "(dev|val|valid|validation|development|testa)"
# The first pattern that a file's name matches gives its role. Answers to the test are never read.
_ROLES = {
    "sample_submission": r"sample_?sub|submission|^sample$|sample_?(solution|prediction|output)",
    "answers": r"test.*(?<!un)(label|gold|answer|solution)|^(?!.*(train|dev)).*(gold|solution)",
    "dev": rf"(^|_){_DEV}(_|\d|$)",
    "test": r"test|unlabel|(^|_)eval",
    "train": r"train|label",
}


def find_files(folder: Path) -> dict[str, Path]:
    """The files by their keys under [files]. Names decide; where they say nothing, the columns do."""
    tables = [
        path
        for depth in range(_DEEPEST)
        for path in sorted(folder.glob("*/" * depth + "*"))
        if path.is_file() and _is_table(path.relative_to(folder))
    ]
    found: dict[str, Path] = {}
    for role in ("train", "test", "dev", "sample_submission"):
        if named := [path for path in tables if role_of(path) == role]:
            found[role] = _best(named, role, found.get("train"), tables)
    if "test" not in found and "train" in found and "dev" in found:
        found["test"] = found.pop("dev")
    unnamed = [path for path in tables if role_of(path) is None and path.suffix.lower() != ".txt"]
    if lacking := [role for role in ("train", "test") if role not in found]:
        # The training file is the one with more columns: its labels.
        widths = {path: len(first_row(path)) for path in unnamed}
        if len(unnamed) != len(lacking) or len(set(widths.values())) != len(lacking):
            names = ", ".join(path.name for path in tables[:20]) or "no tables"
            raise InputError(
                f"{folder} holds {names}, and none is plainly the {lacking[0]} file. "
                "Name the files yourself: outfold init TRAIN TEST [SAMPLE]"
            )
        found |= dict(zip(lacking, sorted(unnamed, key=lambda path: -widths[path]), strict=True))
    return found


def _is_table(path: Path) -> bool:
    outputs = ("folds", "oof", "models", "submissions", "__MACOSX")
    if any(part.startswith(".") or part in outputs for part in path.parts):
        return False
    inner = Path(path.stem) if path.suffix.lower() in OPENERS else path
    return inner.suffix.lower() in (*SUFFIXES, ".zip")


def _stem(path: Path) -> str:
    name = path.name.lower()
    while Path(name).suffix in (*SUFFIXES, *OPENERS, ".zip"):
        name = Path(name).stem
    return re.sub(r"[\W_]+", "_", name)


def role_of(path: Path) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, _stem(path))), None)


def _best(paths: list[Path], role: str, train: Path | None, tables: list[Path]) -> Path:
    """The file named for its role as the training file is, or else the largest: the others are side tables."""
    if train and (alike := counterpart(train, role, paths)):
        return alike

    def merit(path: Path) -> tuple[bool, int, bool, int]:
        # A side table of long texts may be the largest, but its counterpart lacks no labels.
        test = counterpart(path, "test", tables) if role == "train" and paths[1:] else None
        has_labels = test is not None and _width(path) > _width(test)
        return _stem(path) == role, -len(path.parts), has_labels, path.stat().st_size

    return max(paths, key=merit)


def _width(path: Path) -> int:
    with suppress(InputError):  # The file that is chosen gives its message when it is read.
        return len(first_row(path))
    return 0


def counterpart(train: Path, role: str, tables: Sequence[Path]) -> Path | None:
    """Of these tables, the one named as `train` is but for another role, such as pairs_test for pairs_train."""
    pattern = re.escape(_stem(train)).replace("train", _DEV if role == "dev" else role) + r"(_unlabell?ed)?"
    alike = [path for path in tables if role_of(path) == role and re.fullmatch(pattern, _stem(path))]
    return max(alike, key=lambda path: (-len(_stem(path)), -len(path.parts), path.stat().st_size), default=None)


def tables_beside(file: Path) -> list[Path]:
    return [path for path in sorted(file.parent.glob("*")) if path.is_file() and _is_table(Path(path.name))]


def unpack(archive_path: Path, folder: Path) -> None:
    """Unpack a download's tables into a folder that does not exist yet."""
    try:
        with zipfile.ZipFile(archive_path) as archive, atomic(folder) as scratch:
            entries = files_of(archive)
            for entry in entries:
                name = PurePosixPath(entry.filename.replace("\\", "/"))
                if name.is_absolute() or ".." in name.parts:
                    raise InputError(f"{archive_path} holds {entry.filename}, outside its folder. Get a sound copy.")
            wanted = [entry for entry in entries if _is_table(Path(entry.filename))]
            check_bytes(archive_path, sum(entry.file_size for entry in wanted))  # zipfile never reads past these.
            scratch.mkdir(parents=True, exist_ok=True)
            archive.extractall(scratch, wanted)
    except UNPACKING_ERRORS as error:
        raise InputError(f"{archive_path} cannot be unpacked ({error}). Download it again.") from None
