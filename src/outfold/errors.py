"""The failures that outfold explains in one message instead of a traceback."""

import difflib
from collections.abc import Iterable


class OutfoldError(Exception):
    exit_code = 1


class InputError(OutfoldError):
    """Something the user can fix. The message names the file, the row or key, and the remedy."""

    exit_code = 2


class TrainingError(OutfoldError):
    """A member could not be trained. The other members go on."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for a name that does not exist: the nearest real one, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names[:40])}."
