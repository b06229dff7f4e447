"""A changed member as text: read from `--set`, shown as TOML, and written into the competition's file."""

import os
import shutil
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from outfold.config.loading import BUILT_INS, from_tables, merge
from outfold.errors import InputError
from outfold.files import atomic
from outfold.init.writing import add_tables
from outfold.runs.workspace import Workspace
from outfold.workflows.experiments.variants import Changes, free_name


def parse_changes(assignments: Sequence[str], settings: Changes) -> dict[str, Any]:
    """From each `KEY=VALUE`. A key such as `loss_weights.rating` changes one entry of a table in `settings`."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set {assignment} is not KEY=VALUE. Write it like --set lr=2e-4.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text
        key, _, entry = key.partition(".")
        table = changes.get(key, settings.get(key))
        changes[key] = merge(table if isinstance(table, dict) else {}, {entry: value}) if entry else value
    return changes


def as_toml(name: str, member: str, changes: Changes) -> str:
    document = tomlkit.document()
    add_tables(document, "members", {name: {"like": member, **changes}})
    return tomlkit.dumps(document).strip()


def in_a_line(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def add_member(space: Workspace, member: str, changes: Changes, remark: str) -> tuple[Path, str]:
    """Add the changed member to the user's TOML file, but to no profile. Returns the file and the member's name.

    A built-in file stays as it is: the member goes into a file in the work folder that extends it.
    """
    is_built_in = space.toml in BUILT_INS.values()
    path = space.root / f"{space.name}-tuned.toml" if is_built_in else space.toml
    # Read again, since the user may have edited the file during the search.
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else f'extends = "{space.toml.stem}"\n'
    now = Workspace(path, space.root, tables=tomllib.loads(text))
    name, keys = free_name(now, f"{member}-tuned"), {"like": member, **changes}
    members, wanted = now.competition.members, now.with_member(name, keys).competition.members[name]
    if same := next((other for other in members if members[other].model_dump() == wanted.model_dump()), None):
        return path, same

    document = tomlkit.parse(text)
    if "extends" not in document:  # The default member and profile are implied only while the file names none.
        if not document.get("members"):
            add_tables(document, "members", {member: members[member].model_dump(exclude_unset=True)})
        if not document.get("profiles"):
            document["profiles"] = {"quick": list(members)}
    add_tables(document, "members", {name: keys})
    document["members"][name].comment(remark).add(tomlkit.nl())
    text = tomlkit.dumps(document)
    from_tables(tomllib.loads(text), path)
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError("it is read-only")
    with atomic(path.resolve()) as scratch:
        scratch.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, scratch)
    return path, name
