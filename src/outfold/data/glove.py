"""GloVe vectors from a text, gz or zip file."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from outfold.errors import InputError
from outfold.files import cached


class Glove(NamedTuple):
    rows: dict[str, int]  # In the file's order, which is by frequency.
    vectors: np.ndarray


def _open(path: Path) -> IO[str]:
    if path.suffix.lower() == ".zip":  # The official one holds four sizes; the largest is the paper's.
        archive = zipfile.ZipFile(path)
        largest = max(archive.infolist(), key=lambda entry: entry.file_size)
        return io.TextIOWrapper(archive.open(largest), encoding="utf-8-sig")
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def _entries(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    size = number = 0
    try:
        with _open(path) as file:
            for number, line in enumerate(file, 1):
                line = line.rstrip()
                if not line or (number == 1 and line.replace(" ", "", 1).isdigit()):  # word2vec's header
                    continue
                size = size or line.count(" ")
                word, *values = line.rsplit(" ", size)  # From the right: some words of GloVe 840B hold spaces.
                if not size or len(values) != size:
                    raise ValueError(f"it has {len(values)} numbers after its word")
                yield word, np.array(values, np.float32)
        if not size:
            raise ValueError("there are no vectors")
    except (ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise InputError(f"{path}, line {number}: not a GloVe vector ({error}). Fetch the file again.") from None


def load_glove(path: Path, digest: str, cache: Path) -> Glove:
    """Parsed once, then mapped from the cache."""

    def make(scratch: Path) -> None:
        words, vectors = zip(*_entries(path), strict=True)
        with scratch.open("wb") as file:
            np.save(file, np.stack(vectors))
            np.save(file, np.frombuffer("\n".join(words).encode(), np.uint8))

    def read(stored: Path) -> Glove:
        vectors = np.load(stored, mmap_mode="r")
        with stored.open("rb") as file:
            file.seek(vectors.offset + vectors.nbytes)
            words = np.load(file).tobytes().decode().split("\n")
        return Glove({word: row for row, word in enumerate(words)}, vectors)

    return cached(cache / "glove" / f"{digest}.npy", make, read)
