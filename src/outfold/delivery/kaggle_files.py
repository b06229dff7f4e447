"""The files by which Kaggle's command line uploads an export: the dataset's metadata, and the notebook with its own."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from outfold.delivery.inference import MANIFEST, Ensemble
from outfold.errors import InputError
from outfold.files import digest_file, json_bytes

NOTEBOOK = "notebook.ipynb"
_NO_USER = "your-username"
_LONGEST_NAME = 34  # Kaggle allows a title 50 characters, and two words are added to this.
_CODE = Template('''\
import os
import sys
from pathlib import Path

INPUT = Path(os.environ.get("OUTFOLD_KAGGLE_INPUT", "/kaggle/input"))
WORKING = Path(os.environ.get("OUTFOLD_KAGGLE_WORKING", "/kaggle/working"))
TEST_FILE = None  # A path, if the wrong file is found.

os.environ["HF_HUB_OFFLINE"] = "1"
sys.dont_write_bytecode = True  # The input is read-only.


def find_export():
    """The export that this notebook was written with or, if that has been replaced, the only one."""
    import hashlib

    folders = [Path(top) for top, inner, files in os.walk(INPUT, followlinks=True) if "$manifest" in files]
    exports = [folder for folder in folders if (folder / "outfold").is_dir()]
    for folder in exports:
        if hashlib.sha256((folder / "$manifest").read_bytes()).hexdigest() == "$digest":
            return folder
    if len(exports) != 1:
        raise RuntimeError(f"{INPUT} holds {len(exports)} exports, and not this notebook's. Add $dataset as an input.")
    return exports[0]


export = find_export()
sys.path.insert(0, str(export))

from outfold.delivery.kaggle_run import submit

submit(export, INPUT, WORKING if WORKING.is_dir() or "OUTFOLD_KAGGLE_WORKING" in os.environ else Path(), TEST_FILE)
''')


@dataclass(frozen=True)
class Account:
    """Kaggle's names for you and for the competition, as they stand in its addresses."""

    user: str | None = None
    slug: str | None = None

    def __post_init__(self) -> None:
        for option, name in (("--user", self.user), ("--slug", self.slug)):
            if name and not re.fullmatch(r"[\w.-]+", name):
                raise InputError(f"{option} is '{name}'. Give only the last part of its address on Kaggle.")


def write_kaggle_files(folder: Path, ensemble: Ensemble, account: Account, statement: str) -> None:
    """Add them to an export that has its manifest. `statement` says how long it takes."""
    name = "-".join(re.findall("[a-z0-9]+", ensemble.competition.name.lower()[:_LONGEST_NAME])) or "competition"
    user, models, entry = account.user or _NO_USER, f"{name}-outfold-models", f"{name}-outfold-entry"
    dataset = {"title": models, "id": f"{user}/{models}", "licenses": [{"name": "other"}]}
    kernel = {
        "id": f"{user}/{entry}",
        "title": entry,
        "code_file": NOTEBOOK,
        "language": "python",
        "kernel_type": "notebook",
        "is_private": True,
        "enable_gpu": any(factory.may_use_gpu for factory in ensemble.factories),
        "enable_internet": False,
        "dataset_sources": [dataset["id"]],
        "competition_sources": [account.slug] if account.slug else [],
        "kernel_sources": [],
    }
    members = ", ".join(f"`{factory.name}`" for factory in ensemble.factories)
    about = (
        f"# {ensemble.competition.name}\n\nThis predicts the test file with {members}. Its inputs are the competition "
        f"and the dataset `{dataset['id']}`. It needs no network and installs nothing.\n\n{statement}"
    )
    code = _CODE.substitute(manifest=MANIFEST, digest=digest_file(folder / MANIFEST), dataset=dataset["id"])
    files = {"dataset-metadata.json": dataset, "kernel-metadata.json": kernel, NOTEBOOK: _notebook(about, code)}
    for file, content in files.items():
        (folder / file).write_bytes(json_bytes(content))


def _notebook(about: str, code: str) -> dict[str, Any]:
    unrun: dict[str, Any] = {"execution_count": None, "outputs": []}
    return {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
        "cells": [
            {"cell_type": "markdown", "id": "about", "metadata": {}, "source": about.splitlines(keepends=True)},
            {"cell_type": "code", "id": "submit", "metadata": {}, "source": code.splitlines(keepends=True), **unrun},
        ],
    }
