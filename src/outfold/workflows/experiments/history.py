"""`outfold log` and `outfold lb`."""

import math

from outfold import console
from outfold.errors import InputError, suggest
from outfold.files import digest
from outfold.runs import log
from outfold.runs.folders import Folders
from outfold.runs.records import read_record
from outfold.runs.workspace import Selection, Workspace
from outfold.workflows.experiments.member_text import in_a_line

_MOST_SCORES = 4  # In a line. With more targets, only the overall one is shown.


def show_log(folders: Folders, entries: list[log.Entry]) -> None:
    if not entries:
        console.out.print(f"Nothing is in {log.path_of(folders)} yet. Runs, tries and trials will be.")
        return
    header = ("time (UTC)", "kind", "name", "what changed", "folds", "scores", "result", "took", "commit")
    console.table(str(log.path_of(folders)), header, map(_cells, entries))


def _cells(entry: log.Entry) -> tuple[str, ...]:
    scores = [(name, score) for name, score in entry["scores"].items() if score is not None]
    shown = scores if len(scores) <= _MOST_SCORES + 1 else scores[-1:]
    return (
        entry["time"][:16].replace("T", " "),
        entry["kind"],
        entry["name"],
        in_a_line(entry["changes"]),
        ",".join(map(str, entry["folds"] or ())),
        ", ".join(f"{name} {score:.4f}" for name, score in shown),
        entry["result"] or "",
        "" if entry["seconds"] is None else console.duration(entry["seconds"]),
        entry["commit"] or "",
    )


def note_leaderboard(space: Workspace, selection: Selection, score: float, target: str | None) -> None:
    """`target` is the one that the leaderboard scores. By default it is their mean, or else the first."""
    if not math.isfinite(score):
        raise InputError(f"The score {score} is not a number. Give it as the leaderboard shows it.")
    path = space.submission(selection, ".json")
    if "targets" not in (record := read_record(path)):
        raise InputError(f"{path} describes no finished submission. Run: outfold run {space.reference}")
    scores = log.blend_scores(record["targets"], record.get("overall"))
    target = target or (log.OVERALL if log.OVERALL in scores else next(iter(scores)))
    if target not in scores:
        raise InputError(f"{path} has no target '{target}'. {suggest(target, scores)}")
    result = f"{target} {score} on the leaderboard"
    facts = {"scores": scores, "leaderboard": score, "target": target, "submission": digest(record)}
    log.append(space, "lb", selection.name, result=result, **facts)
    held_out = "" if scores[target] is None else f", beside {scores[target]:.4f} on held-out rows"
    console.out.print(f"Noted for {path.stem}: {result}{held_out}. The next report draws it.")
