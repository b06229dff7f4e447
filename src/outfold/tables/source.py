"""A file's bytes, unpacked if it is compressed, and its lines of text."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow

from outfold.errors import InputError
from outfold.tables.limits import check_bytes, check_size

OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pyarrow.input_stream(str(path), "zstd"),
}
# RuntimeError is zipfile's answer to a password or an unknown method.
UNPACKING_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_MARKS = {  # UTF-32 comes first, because its mark begins with that of UTF-16.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@dataclass(frozen=True)
class Source:
    path: Path
    suffix: str  # Of the unpacked file, in lower case: ".csv" for train.csv.gz.
    content: bytes
    encoding: str

    def lines(self, newline: str | None = None) -> io.TextIOWrapper:
        """The text, from its start. Line endings become "\\n" unless `newline` is ""."""
        return io.TextIOWrapper(io.BytesIO(self.content), self.encoding, newline=newline)


def open_source(path: Path, encoding: str) -> Source:
    """Read a file whole. A byte-order mark names its own file's encoding, whatever `encoding` says."""
    check_size(path)
    name, content = _unpack(path) if path.suffix.lower() in (".zip", *OPENERS) else (path.name, path.read_bytes())
    marked = next((codec for mark, codec in _MARKS.items() if content.startswith(mark)), encoding)
    return Source(path, Path(name).suffix.lower(), content, marked)


def files_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The entries of a zip, less its folders and the hidden files that macOS adds."""
    return [
        entry
        for entry in archive.infolist()
        if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")
    ]


def _unpack(path: Path) -> tuple[str, bytes]:
    """The name and content of the one file inside. It is unpacked in memory, so nothing is written."""
    try:
        if opener := OPENERS.get(path.suffix.lower()):
            # These formats do not state their size. Counting first refuses a huge one without holding it.
            with opener(path) as stream:
                size = 0
                while chunk := stream.read(1 << 24):
                    size += len(chunk)
                    check_bytes(path, size)
            with opener(path) as stream:
                return path.stem, stream.read()
        with zipfile.ZipFile(path) as archive:
            entries = files_of(archive)
            if len(entries) != 1:
                raise InputError(f"{path} holds {len(entries)} files, not one table. Unpack it, and name one of them.")
            check_bytes(path, entries[0].file_size)
            return entries[0].filename, archive.read(entries[0])
    except UNPACKING_ERRORS as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Download or pack it again.") from None
