"""A folder that predicts with no network, for code competitions."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from outfold.delivery.inference import MANIFEST, Ensemble
from outfold.errors import InputError
from outfold.files import atomic, json_bytes
from outfold.runs.blend import reading
from outfold.runs.member_files import SOURCE, carried, content_digest

_TRIED_ROWS = 4
_SCRIPT = '''"""python predict.py FILE OUTPUT: the ensemble in this folder on new rows, with no network."""

import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
here = Path(__file__).absolute().parent
sys.path.insert(0, str(here))

from outfold.cli import main

if len(sys.argv) != 3:
    sys.exit(__doc__)
main(["predict", str(here), sys.argv[1], "--output", sys.argv[2]])
'''
_TRIAL = """
import sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import pandas as pd
from outfold.delivery.inference import from_export
from_export(Path(sys.argv[1])).predict(pd.read_pickle("rows.pickle"))
"""


def export(ensemble: Ensemble, folder: Path, rows: pd.DataFrame) -> None:
    """Write the folder. It appears only once it has predicted the first few of `rows` by itself."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    with atomic(folder.absolute()) as scratch:
        shutil.copytree(Path(__file__).parents[1], scratch / "outfold", ignore=shutil.ignore_patterns("__pycache__"))
        for path in (scratch / "outfold").rglob("*"):  # A copy of a read-only installation would be so too.
            path.chmod(0o755 if path.is_dir() else 0o644)
        (scratch / "predict.py").write_text(_SCRIPT)
        (scratch / MANIFEST).write_bytes(json_bytes(_pack(ensemble, scratch)))
        _try_out(scratch, rows.iloc[:_TRIED_ROWS])


def _pack(ensemble: Ensemble, folder: Path) -> dict[str, object]:
    """Copy the models and all that they need, and return the manifest."""
    members, files = dict(ensemble.record["members"]), {}
    for factory in ensemble.factories:
        for job in ensemble.jobs(factory):
            shutil.copytree(ensemble.models / job, folder / "models" / job, ignore=shutil.ignore_patterns("*.parquet"))
        files[factory.name] = {setting: _copy(setting, path, folder) for setting, path in factory.files.items()}
        contents = {setting: content_digest(setting, path) for setting, path in factory.files.items()}
        members[factory.name] = members[factory.name] | {"contents": contents}
    schema, functions = {name: dict(keys) for name, keys in ensemble.record["schema"].items()}, {}
    for name, task in ensemble.competition.targets.items():
        for key, function in task.own_functions().items():
            schema[name][key] = f"{_copy(SOURCE, function.source, folder)}:{function.reference.rpartition(':')[2]}"
            functions[schema[name][key]] = function.digest
    changed = {"members": members, "files": files, "schema": schema, "functions": functions}
    return ensemble.record | changed | {"reading": reading(ensemble.competition)}


def _copy(setting: str, path: Path, folder: Path) -> str:
    """Copy a backbone, a data file or a module with its helpers, and return its path within the folder."""
    home = Path("files", content_digest(setting, path))
    files, entry = carried(setting, path)
    for name, file in files.items():
        if not (copy := folder / home / name).exists():  # Members may share a backbone.
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return (home / entry).as_posix()


def _try_out(folder: Path, rows: pd.DataFrame) -> None:
    """Predict in another process and folder, with the hub off and its cache empty."""
    with tempfile.TemporaryDirectory() as empty:
        rows.to_pickle(Path(empty, "rows.pickle"))
        caches = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "SENTENCE_TRANSFORMERS_HOME")
        environment = os.environ | dict.fromkeys(caches, empty) | {"HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-B", "-c", _TRIAL, str(folder)]
        trial = subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True, check=False)
    if trial.returncode:
        lines = trial.stderr.strip().splitlines() or [f"exit code {trial.returncode}"]
        cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1]).replace(f"{folder}/", "")
        raise InputError(
            f"Nothing was exported, because the folder could not predict by itself ({cause[:300]}). A class of your "
            "own must name each backbone in its Settings.backbones(), and each file in data_files(), and open them "
            "through self.context.files."
        )
