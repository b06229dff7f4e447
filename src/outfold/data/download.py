"""Fetching a competition's files."""

from pathlib import Path

from outfold.config import Download
from outfold.console import note
from outfold.errors import InputError
from outfold.files import retried


def fetch(source: Download, path: Path) -> None:
    """A file that is already there stays as it is, since it may hold the user's edits."""
    if path.exists():
        return
    import pooch

    note(f"Downloading {source.url}")
    pooch.get_logger().setLevel("WARNING")
    try:
        retried(
            lambda: pooch.retrieve(source.url, source.sha256, path.name, path.parent, progressbar=True),
            is_passing=lambda error: isinstance(error, OSError),
        )
    except ValueError:
        raise InputError(f"{source.url} does not match its checksum. Get {path} from another source.") from None
    except OSError as error:
        raise InputError(f"{source.url} could not be fetched ({error}). Try again, or save it as {path}.") from None
