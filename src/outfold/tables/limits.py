"""The largest file and the longest cell that outfold reads."""

from pathlib import Path

from outfold.errors import InputError

MAX_FILE_BYTES = 4 * 1024**3
MAX_TEXT_CHARACTERS = 1_000_000


def check_size(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Put the file there, or correct its name.")
    check_bytes(path, path.stat().st_size)


def check_bytes(path: Path | str, count: int) -> None:
    """Refuse a file that holds, or unpacks to, too many bytes."""
    if count > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_FILE_BYTES >> 30} GB. Use a sample of its rows.")


def too_long(place: str, what: str) -> InputError:
    return InputError(
        f"{place}: {what} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
        "Shorten it, or close its quotes."
    )
