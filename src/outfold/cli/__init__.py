"""The commands, and all that they print."""

from outfold.cli.app import main

__all__ = ["main"]
