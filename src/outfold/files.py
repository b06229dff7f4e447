"""Hashes, locks and writes that a kill or a full disk cannot leave half done."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from outfold.console import note
from outfold.errors import InputError

PARTIAL = ".partial-"
# How the system, NumPy and SQLite each say it. torch and safetensors wrap the system's words.
_DISK_FULL = re.compile(r"No space left|quota exceeded|File too large|requested and \d+ written|disk is full")
_RETRY_PAUSES = (1, 4)  # Seconds.


def digest(*parts: Any) -> str:
    """A short, stable name for JSON values and numeric arrays."""

    def array(value: Any) -> list[Any]:
        if hasattr(value, "hashed_parts"):
            return value.hashed_parts()
        return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=array).encode()).hexdigest()[:20]


def files_in(path: Path) -> list[Path]:
    """A file itself, or the visible files at the top of a folder."""
    if path.is_file():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))


def digest_file(path: Path) -> str:
    real = path.resolve()
    if real.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", real.name):
        return real.name  # The hub's cache names large files by this very hash.
    stat = real.stat()
    return _sha256(real, stat.st_size, stat.st_mtime_ns)


@lru_cache(maxsize=4096)
def _sha256(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which takes the name `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except Exception as error:
        if _DISK_FULL.search(f"{error} {error.__context__}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise
    finally:
        remove(scratch)


def write(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def replace_set(contents: Mapping[Path, bytes | None], history: Path) -> None:
    """Replace files that belong together (None: has no successor), moving the old ones into `history`.

    The first file leaves first and arrives last, so whenever it exists the others belong to it.
    """
    if all(content == (path.read_bytes() if path.exists() else None) for path, content in contents.items()):
        return
    with ExitStack() as stack:
        for path, content in contents.items():
            if content is not None:
                stack.enter_context(atomic(path)).write_bytes(content)
        kept = history / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        for path in contents:
            if path.exists():
                kept.mkdir(parents=True, exist_ok=True)
                path.replace(kept / path.name)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def read_json(path: Path, remedy: str = "Delete it and run again.") -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). {remedy}") from None


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Hold a lock that the system releases if the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if waiting:
            note(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cached[T](path: Path, make: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """Read a cache file, which exactly one process makes if it is missing or damaged."""
    with locked(path.with_name(f".{path.name}.lock")):
        if path.exists():
            try:
                if not is_intact(path):
                    raise ValueError("its checksum differs")
                return read(path)
            except Exception as error:  # Each format has its own word for a damaged file.
                note(f"{path} is damaged ({error}); making it again.")
        remove(_checksum_file(path))
        with atomic(path) as scratch:
            make(scratch)
        write(_checksum_file(path), digest_file(path).encode())
        return read(path)


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def is_intact(path: Path) -> bool:
    """Whether a cache file is as `cached` made it. One with no checksum beside it passes."""
    return not _checksum_file(path).exists() or _checksum_file(path).read_bytes() == digest_file(path).encode()


def is_writable(path: Path) -> bool:
    """Whether a file or folder could be written at `path`."""
    return os.access(next(place for place in (path, *path.absolute().parents) if place.exists()), os.W_OK)


def retried[T](download: Callable[[], T], is_passing: Callable[[Exception], bool]) -> T:
    """Call `download`, and again after a pause if it fails in a way that may pass."""
    for pause in _RETRY_PAUSES:
        try:
            return download()
        except Exception as error:
            if not is_passing(error):
                raise
            note(f"The download failed ({type(error).__name__}); trying again.")
            time.sleep(pause)
    return download()
