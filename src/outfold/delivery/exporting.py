"""A folder that predicts with no network, for code competitions."""

import shutil
from pathlib import Path
from typing import Any

from outfold import console
from outfold.data.dataset import read_split
from outfold.delivery.chunks import bytes_under
from outfold.delivery.inference import MANIFEST, Ensemble
from outfold.delivery.kaggle_files import Account, write_kaggle_files
from outfold.delivery.masking import mask_archives
from outfold.delivery.trial import made_up_rows, try_out
from outfold.errors import InputError
from outfold.files import atomic, digest_file, json_bytes, read_json
from outfold.members.neural import Neural
from outfold.runs.blend import reading
from outfold.runs.cost import KAGGLE_BYTES
from outfold.runs.member_files import SOURCE, carried, content_digest

_SCRIPT = '''"""python predict.py FILE OUTPUT: the ensemble in this folder on new rows, with no network."""

import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
here = Path(__file__).absolute().parent
sys.path.insert(0, str(here))

from outfold.delivery.inference import from_export
from outfold.errors import InputError, OutfoldError

if len(sys.argv) != 3:
    sys.exit(__doc__)
try:
    from_export(here).write_predictions(Path(sys.argv[1]), Path(sys.argv[2]))
except (OutfoldError, OSError) as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(getattr(error, "exit_code", InputError.exit_code))
print(f"Wrote {sys.argv[2]}")
'''
_NOT_ON_KAGGLE = {"bitsandbytes", "ekphrasis", "simpletransformers", "symspellpy"}  # Libraries that its image lacks.


def export(ensemble: Ensemble, folder: Path, test: Path, account: Account, rows: int, half: bool) -> str:
    """Write the folder, and say how long it takes on so many `rows`. With `half`, networks are stored in 16 bits.

    It appears only once it has predicted some rows of the `test` file by itself, or made-up ones if that is absent.
    """
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    table = read_split(ensemble.competition, test) if test.is_file() else made_up_rows(ensemble)
    _note_limits(ensemble, half)
    with atomic(folder.absolute()) as scratch:
        shutil.copytree(Path(__file__).parents[1], scratch / "outfold", ignore=shutil.ignore_patterns("__pycache__"))
        for path in (scratch / "outfold").rglob("*"):  # A copy of a read-only installation would be so too.
            path.chmod(0o755 if path.is_dir() else 0o644)
        (scratch / "predict.py").write_text(_SCRIPT)
        manifest = _pack(ensemble, scratch, half)
        manifest["kaggle"] = {"slug": account.slug, "placeholder": digest_file(test) if test.is_file() else None}
        (scratch / MANIFEST).write_bytes(json_bytes(manifest))
        mask_archives(scratch)
        timing = try_out(scratch, table)
        (scratch / MANIFEST).write_bytes(json_bytes(manifest | {"timing": timing}))
        statement = f"{timing.statement(rows)} That is measured on {Path(table.attrs['path']).name}."
        write_kaggle_files(scratch, ensemble, account, statement)
    return statement


def _note_limits(ensemble: Ensemble, half: bool) -> None:
    """Say what Kaggle may not take, before anything is copied."""
    needed = {content_digest(*item): carried(*item)[0] for each in ensemble.factories for item in each.files.items()}
    size = sum(file.stat().st_size for files in needed.values() for file in files.values())
    size += sum(bytes_under(ensemble.models / job) for each in ensemble.factories for job in ensemble.jobs(each))
    if size > KAGGLE_BYTES and not half:
        console.note(
            f"This export will take {size / 1e9:.0f} GB, and a Kaggle notebook keeps only 20 GB of output. "
            "With --half, the weights that have 32 bits take half the room."
        )
    for factory in ensemble.factories:
        if lacking := " and ".join(sorted(factory.settings.libraries() & _NOT_ON_KAGGLE)):
            console.note(f"{factory.name} needs {lacking}. On Kaggle, add that to the notebook's dependencies.")


def _pack(ensemble: Ensemble, folder: Path, half: bool) -> dict[str, Any]:
    """Copy the models and all that they need, and return the manifest."""
    members, files = dict(ensemble.record["members"]), {}
    for factory in ensemble.factories:
        for job in ensemble.jobs(factory):
            _copy_job(
                ensemble.models / job, folder / "models" / job, half and isinstance(factory.model(folder), Neural)
            )
        files[factory.name] = {setting: _copy(setting, path, folder, half) for setting, path in factory.files.items()}
        contents = {setting: content_digest(setting, folder / path) for setting, path in files[factory.name].items()}
        members[factory.name] = members[factory.name] | {"contents": contents}
    schema, functions = {name: dict(keys) for name, keys in ensemble.record["schema"].items()}, {}
    for name, task in ensemble.competition.targets.items():
        for key, function in task.own_functions().items():
            schema[name][key] = f"{_copy(SOURCE, function.source, folder)}:{function.reference.rpartition(':')[2]}"
            functions[schema[name][key]] = function.digest
    changed = {"members": members, "files": files, "schema": schema, "functions": functions}
    return ensemble.record | changed | {"reading": reading(ensemble.competition)}


def _copy_job(job: Path, copy: Path, half: bool) -> None:
    """Copy a fold's model without its predictions, and note the sizes and checksums that its files now have."""
    about = read_json(job / "job.json")
    for name in about["files"]:
        _copy_file(job / name, copy / name, half)
    about["files"] = {name: (copy / name).stat().st_size for name in about["files"]}
    about["checksums"] = {name: digest_file(copy / name) for name in about["files"]}
    copy.mkdir(parents=True, exist_ok=True)  # A model that learns nothing has no files.
    (copy / "job.json").write_bytes(json_bytes(about))


def _copy(setting: str, path: Path, folder: Path, half: bool = False) -> str:
    """Copy a backbone, a data file or a module with its helpers, and return its path within the folder."""
    home = Path("files", content_digest(setting, path))
    files, entry = carried(setting, path)
    for name, file in files.items():
        if not (copy := folder / home / name).exists():  # Members may share a backbone.
            _copy_file(file, copy, half and path.is_dir())
    return (home / entry).as_posix()


def _copy_file(file: Path, copy: Path, half: bool) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if half and copy.suffix == ".safetensors":
        from safetensors import safe_open
        from safetensors.torch import load_file, save_file

        from outfold.training.half import halved

        with safe_open(file, "pt") as stored:
            save_file(halved(load_file(file)), copy, stored.metadata())
        copy.chmod(0o644)  # The library lets only its owner read it.
    else:
        shutil.copyfile(file, copy)
