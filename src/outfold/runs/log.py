"""The log of a competition's runs, tries, trials and leaderboard scores: one line of JSON for each."""

import json
import math
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from outfold.config import built_in_names
from outfold.files import is_writable, locked
from outfold.runs.folders import Folders

if TYPE_CHECKING:
    from outfold.runs.blend import Blend

Entry = dict[str, Any]
OVERALL = "overall"
_COMMON = ("time", "kind", "name", "changes", "scores", "folds", "result", "seconds", "commit")


def path_of(folders: Folders) -> Path:
    return folders.root / "logs" / f"{folders.name}.jsonl"


def append(folders: Folders, kind: str, name: str, **facts: Any) -> Entry:
    """Add an entry, which is on disk when this returns. `name` is a member's or a profile's."""
    entry: Entry = dict.fromkeys(_COMMON) | {"changes": {}, "scores": {}, "kind": kind, "name": name}
    entry |= {"time": datetime.now(UTC).isoformat(timespec="seconds"), "commit": _commit(folders), **_plain(facts)}
    path, line = path_of(folders), json.dumps(entry, default=str).encode() + b"\n"
    with locked(path.with_name(f".{path.name}.lock")), path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_torn = file.read(1) not in (b"", b"\n")  # An earlier writer was killed in mid-line.
        file.write(b"\n" + line if is_torn else line)
        file.flush()
        os.fsync(file.fileno())
    return entry


def read(folders: Folders) -> list[Entry]:
    """The whole entries, oldest first. It takes no lock, so it works in a read-only folder."""
    path, entries = path_of(folders), []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            if isinstance(entry := json.loads(line), dict) and entry.keys() >= set(_COMMON):
                entries.append(entry)
    return entries


def frame(folders: Folders) -> pd.DataFrame:
    """One row for each entry, with a column `score_<target>` for each target."""
    entries = read(folders)
    table = pd.DataFrame(entries, columns=[*(key for key in _COMMON if key != "scores"), "leaderboard"])
    scores = pd.DataFrame([entry["scores"] for entry in entries], dtype=float).add_prefix("score_")
    return table.assign(time=pd.to_datetime(table["time"], utc=True)).join(scores)


def add_run(blend: "Blend", seconds: float) -> None:
    """Note a blend's scores, and how its members differ from those of the last run of this profile."""
    space, name = blend.space, blend.selection.name
    if not is_writable(path_of(space)):
        return
    known = ("settings", "digests", "data")
    members = {member: {key: own.record.get(key) or {} for key in known} for member, own in blend.members.items()}
    earlier = [entry["members"] for entry in read(space) if (entry["kind"], entry["name"]) == ("run", name)]
    append(
        space,
        "run",
        name,
        changes=_changes(earlier[-1] if earlier else {}, members),
        scores=blend_scores({target: blend.summary(target) for target in blend.targets}, blend.overall),
        result=f"without {', '.join(blend.left_out)}" if blend.left_out else None,
        seconds=round(seconds, 1),
        members=members,
    )


def blend_scores(summaries: Mapping[str, Any], overall: Mapping[str, Any] | None) -> dict[str, float | None]:
    """By target, from a submission's summaries: the cross-fitted score or, under the dev protocol, that on dev."""
    named = {**summaries, **({OVERALL: overall} if overall else {})}
    return {name: own["dev"] if own["cv"] is None else own["cv"] for name, own in named.items()}


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {name: "removed" for name in before if name not in after}
    for name, new in after.items():
        if (old := before.get(name)) is None:
            changes[name] = "added"
            continue
        keys = [
            key for key in old["settings"] | new["settings"] if old["settings"].get(key) != new["settings"].get(key)
        ]
        changes |= {f"{name}.{key}": new["settings"].get(key) for key in keys}
        if not keys and old != new:
            changes[name] = "other data or folds" if old["data"] != new["data"] else "other code or files"
    return changes


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _commit(folders: Folders) -> str | None:
    """Of the repository that holds the user's TOML file, or else the work folder."""
    own = [] if folders.reference in built_in_names() else [folders.toml.parent]
    for folder in (*own, folders.root):
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    return None
