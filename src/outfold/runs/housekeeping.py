"""What is on disk, and what of it can go."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from outfold import console
from outfold.files import PARTIAL, locked, remove
from outfold.runs.plan import Plan
from outfold.runs.records import read_record
from outfold.runs.workspace import Selection, Workspace


def _size(paths: Iterable[Path]) -> str:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return f"{sum(file.stat().st_size for file in files if file.is_file()) / 1e6:,.1f} MB"


def _job_folders(models: Path) -> list[Path]:
    """With the checkpoints of unfinished jobs, which are named after their folders."""
    return list(models.glob("*/fold*-seed*"))


def status(space: Workspace, selection: Selection) -> None:
    plan, rows = Plan(space, selection, download=False), []
    for name, planned in plan.members.items():
        current = [space.models / job.folder for job in planned.jobs]
        finished = sum(job.is_done(space.models) for job in planned.jobs)
        keys = [job.key for job in planned.jobs]
        own = [path for path in _job_folders(space.models) if path.parent.name == name]
        stale = [path for path in own if not any(key in path.name for key in keys)]
        oof = plan.state(name)
        rows.append((name, oof, finished, len(current) - finished, len(stale), _size(current), _size(stale)))
    header = ("member", "OOF", "finished", "missing", "stale", "on disk", "stale on disk")
    console.table(f"{space.name}, {selection.name}: jobs", header, rows)
    for name, error in plan.refused.items():
        console.out.print(f"{name} is not ready to run: {error}")
    console.out.print(f"Feature cache, shared by all competitions: {_size([space.cache])}")


def clean(workdir: Path, name: str | None, stale: bool) -> None:
    root = workdir / "models"
    competitions = sorted(lock.parent for lock in root.glob("*/.lock"))
    with ExitStack() as locks:  # The cache is shared, so no run may be under way.
        for models in competitions:
            locks.enter_context(locked(models / ".lock", f"Waiting for the run on {models.name} to end."))
        doomed = [root / ".cache"]
        for folder in ("models", "oof", "folds", "submissions"):
            doomed += [path for path in (workdir / folder).rglob(f"{PARTIAL}*") if doomed[0] not in path.parents]
        for models in competitions:
            if stale and name in (None, models.name):
                used = _used_jobs(workdir, models.name)
                doomed += [path for path in _job_folders(models) if _is_superseded(path, used)]
        freed = _size(doomed)
        for path in doomed:
            remove(path)
    console.out.print(f"Freed {freed}.")


def _used_jobs(workdir: Path, name: str) -> dict[str, float]:
    """The job folders that an OOF file or a submission was made from, each with the time of that file."""
    used = {}
    for path in (*(workdir / "submissions").glob(f"{name}-*.json"), *(workdir / "oof" / name).glob("*.json")):
        record = read_record(path)
        for member in (record, *record.get("members", {}).values()):
            pretraining = [member["pretrained"]["job"]] if "pretrained" in member else []
            used.update(dict.fromkeys([*member.get("jobs", ()), *pretraining], path.stat().st_mtime))
    return used


def _is_superseded(folder: Path, used: dict[str, float]) -> bool:
    """Unused, and older than its member's stored result. A newer job belongs to a run that has not finished."""
    member = folder.parent.name
    stored = max((time for job, time in used.items() if job.startswith(f"{member}/")), default=0)
    return f"{member}/{folder.name}" not in used and folder.stat().st_mtime < stored
