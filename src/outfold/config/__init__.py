"""The TOML file: its schema, and how it is read."""

from outfold.config.loading import BUILT_INS, built_in_names, find, load, read_toml
from outfold.config.member import Custom, Member
from outfold.config.models import MODELS, settings_class
from outfold.config.schema import Competition, Download, Files, Folds, Profile

__all__ = [
    "BUILT_INS",
    "MODELS",
    "Competition",
    "Custom",
    "Download",
    "Files",
    "Folds",
    "Member",
    "Profile",
    "built_in_names",
    "find",
    "load",
    "read_toml",
    "settings_class",
]
