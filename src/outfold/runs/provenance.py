"""What a submission's JSON keeps of its members, so that `predict` and `export` need nothing else."""

from collections.abc import Iterable, Mapping
from typing import Any

from outfold.runs import store
from outfold.runs.job import fold_of
from outfold.runs.records import read_record
from outfold.runs.workspace import Workspace

Record = Mapping[str, Any]
_KEPT = ("hash", "settings", "digests", "contents", "needs", "seconds", "hardware", "libraries", "jobs", "pretrained")


def member_entries(space: Workspace, records: Mapping[str, Record]) -> dict[str, dict[str, Any]]:
    """For these members, and for those whose predictions they read, in the blend or not."""
    records, waiting = dict(records), list(records)
    while waiting:
        for name in _stacked(records[waiting.pop()]):
            if name not in records:
                records[name] = read_record(store.paths(space, name)["record"])
                waiting.append(name)
    return {name: _entry(record) for name, record in records.items()}


def in_predicting_order(names: Iterable[str], entries: Mapping[str, Record]) -> list[str]:
    """These members and those whose predictions they read, each after the ones that it reads."""
    ordered = []
    for name in names:
        ordered += [*in_predicting_order(_stacked(entries[name]), entries), name]
    return list(dict.fromkeys(ordered))


def _stacked(record: Record) -> list[str]:
    return [name for kind, name, _ in record.get("needs", ()) if kind == "oofs"]


def _entry(record: Record) -> dict[str, Any]:
    entry = {key: record[key] for key in _KEPT if key in record}
    if folds := record.get("settings", {}).get("predict_folds"):
        entry["jobs"] = [job for job in record["jobs"] if fold_of(job) < folds]
    if "pretrained" in record:  # Its models sit on that checkpoint, and not on the one that its settings name.
        for key in ("digests", "contents"):
            entry[key] = record[key] | {"backbone": record["pretrained"]["digest"]}
    return entry
