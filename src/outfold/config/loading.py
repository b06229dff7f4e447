"""From a TOML file, or the name of a built-in competition, to a checked Competition."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from outfold.config.member import Member
from outfold.config.models import FOR_UNIT, MODELS, settings_class
from outfold.config.schema import Competition, Files, Folds, Profile
from outfold.errors import InputError, suggest
from outfold.tasks.base import Task, task_class
from outfold.validation import validate

BUILT_INS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "papers").glob("*/*.toml"))}


def built_in_names() -> list[str]:
    return sorted(BUILT_INS)


def find(competition: str) -> Path:
    if competition in built_in_names():
        return BUILT_INS[competition]
    if Path(competition).is_file():
        return Path(competition).absolute()
    remedy = suggest(competition, built_in_names())
    raise InputError(f"'{competition}' is neither a TOML file nor a built-in competition. {remedy}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def load(path: Path) -> Competition:
    return from_tables(read_toml(path), path)


def from_tables(tables: Mapping[str, Any], path: Path) -> Competition:
    """The competition that a TOML file at `path` would describe if it held these tables."""
    raw = dict(tables)
    if (base := raw.pop("extends", None)) is not None:
        if base not in built_in_names():
            raise InputError(f"{path}: extends = '{base}' is not built in. {suggest(str(base), built_in_names())}")
        raw = merge(read_toml(find(base)), raw)
    for key in ("files", "folds", "targets", "members", "profiles"):
        if not isinstance(raw.get(key, {}), dict):
            raise InputError(f"{path}: {key} must be a table, written [{key}].")
    for key, schema in (("files", Files), ("folds", Folds)):
        raw[key] = validate(schema, raw.get(key, {}), path, key)
    text = raw.get("text") or ""
    text_column = str(text[0] if isinstance(text, list) else text)
    raw["targets"] = {name: make_task(name, keys, text_column, path) for name, keys in raw.get("targets", {}).items()}
    unit = next((task.unit for task in raw["targets"].values()), "row")
    members = raw.get("members") or {"tfidf": {"model": "linear"}}
    raw["members"] = {name: _member(name, members, unit, path) for name in members}
    raw["profiles"] = {
        name: validate(Profile, {"members": value} if isinstance(value, list) else value, path, f"profiles.{name}")
        for name, value in (raw.get("profiles") or {"quick": list(members)}).items()
    }
    return validate(Competition, raw, path, "")


def make_task(name: str, keys: Any, text_column: str, path: Path) -> Task:
    """The target `name` from the keys of its table in the file at `path`."""
    if not isinstance(keys, dict):
        raise InputError(f"{path}: targets.{name} must be a table, written [targets.{name}].")
    task = validate(task_class(keys.get("kind"), f"{path}: targets.{name}"), keys, path, f"targets.{name}")
    return task.placed(name, text_column, path.parent)


def stored_tasks(schema: Mapping[str, Any], text_column: str, path: Path) -> dict[str, Task]:
    """The targets in a submission's JSON. Release 0.2.0 gave each the keys of every kind, most of them empty."""
    filled = {
        name: {key: value for key, value in keys.items() if value not in (None, [])} for name, keys in schema.items()
    }
    return {name: make_task(name, keys, text_column, path) for name, keys in filled.items()}


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def _member(name: str, members: Mapping[str, Any], unit: str, path: Path) -> Member:
    values: dict[str, Any] = {"like": name}
    seen = []
    while (parent := values.pop("like", None)) is not None:
        if parent in seen:
            raise InputError(f"{path}: members.{name}.like goes round in a circle. Remove one of its links.")
        if not isinstance(parent, str) or not isinstance(members.get(parent), dict):
            raise InputError(f"{path}: [members.{parent}] is not a table there. {suggest(str(parent), members)}")
        seen.append(parent)
        values = members[parent] | values
    model = str(values.get("model", ""))
    if ":" not in model and model not in MODELS:
        raise InputError(f"{path}: members.{name}.model is '{model}', not a kind of model. {suggest(model, MODELS)}")
    values |= FOR_UNIT.get((model, unit), {})
    return validate(settings_class(values["model"]), values, path, f"members.{name}")
