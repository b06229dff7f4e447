"""The train stage: run the jobs that are missing, and store each member's predictions."""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from outfold import console
from outfold.errors import InputError, TrainingError
from outfold.files import read_json
from outfold.runs import store
from outfold.runs.budget import NO_TIME
from outfold.runs.features import Features
from outfold.runs.job import Job, backbone_of, execute
from outfold.runs.plan import Plan
from outfold.runs.planned import Planned
from outfold.runs.preparing import Runner, ready_jobs
from outfold.runs.records import read_record
from outfold.tasks.ragged import average, concatenate


def pending(plan: Plan) -> dict[str, list[Job]]:
    """The members that are not finished, with the jobs they still need."""
    names = {name for name in plan.members if _needs_work(plan, name)}
    for name in reversed(plan.members):
        if name in names:  # It needs their fold models, and not only their files in oof/.
            names.update(plan.members[name].upstream)
    root = plan.space.models
    return {
        name: [job for job in planned.jobs if not job.is_done(root)]
        for name, planned in plan.members.items()
        if name in names
    }


def _needs_work(plan: Plan, name: str) -> bool:
    if not plan.is_finished(name):
        return True
    if "checksums" in read_record(store.paths(plan.space, name)["record"]):
        return False
    # Release 0.2.0 kept no checksums, so its tables are compared with the jobs, where those are here.
    return all(job.is_done(plan.space.models) for job in plan.members[name].jobs)


def check(plan: Plan) -> dict[str, list[Job]]:
    """Find everything that would stop a member, before any of them trains. Returns what is to do."""
    todo = pending(plan)
    for name, jobs in todo.items():
        try:
            if jobs:
                plan.members[name].check(plan.space)
        except InputError as error:
            plan.refused[name] = error
        except (OSError, ValueError) as error:
            if getattr(error, "errno", 0) == errno.ENOSPC:
                raise
            plan.refused[name] = InputError(f"Its files could not be opened ({error}). Fetch or save them again.")
    plan.require_all()
    return todo


def train(
    plan: Plan,
    todo: dict[str, list[Job]],
    ray_address: str | None = None,
    on_stored: Callable[[str], None] = lambda name: None,
    has_time_for: Callable[[str], bool] = lambda name: True,
) -> dict[str, str]:
    """Returns the members that are left out, with the causes. `on_stored` gets each that is ready to blend."""
    _show(plan, todo)
    failed: dict[str, str] = {}
    with runner(plan, ray_address if any(todo.values()) else None) as run:
        for name, planned in plan.members.items():
            lost = [member for member in planned.upstream if member in failed]
            if NO_TIME in map(failed.get, lost) or (todo.get(name) and not lost and not has_time_for(name)):
                failed[name] = NO_TIME
                console.note(f"{name} is left out: {NO_TIME}.")
                continue
            try:
                if lost:
                    raise TrainingError(f"it learns from {lost[0]}, which failed")
                started = time.perf_counter()
                if todo.get(name):
                    jobs = ready_jobs(plan, name, todo[name], run)
                    with console.progress(name, len(jobs)) as advance:
                        for job in run(jobs):
                            spent = console.duration(time.perf_counter() - started)
                            console.note(f"{name}: fold {job.fold}, seed {job.seed} finished after {spent}")
                            advance(1)
                if name in todo:
                    _gather(plan, planned)
                else:
                    _refresh(plan, planned)
                on_stored(name)
            except TrainingError as error:
                failed[name] = str(error)
                console.note(f"{name} failed and is left out: {error}")
    return failed


@contextmanager
def runner(plan: Plan, ray_address: str | None) -> Iterator[Runner]:
    """A function that runs this plan's jobs, here or on Ray."""
    if ray_address is not None:
        from outfold.runs.cluster import Cluster

        with Cluster(ray_address, plan.splits, plan.space.models, plan.space.cache) as cluster:
            yield cluster.run
        return
    features = Features(plan.space.cache)

    def run(jobs: Sequence[Job]) -> Iterator[Job]:
        for job in jobs:
            execute(job, plan.splits, plan.space.models, features)
            yield job

    yield run


def _show(plan: Plan, todo: dict[str, list[Job]]) -> None:
    sizes = ", ".join(f"{len(split.ids):,} {name}" for name, split in plan.splits.items())
    rows = []
    for name, planned in plan.members.items():
        settings = planned.factory.settings
        layers = settings.model_dump(mode="json").get("layers")
        backbone = " ".join([*planned.factory.needed("backbone")[:1], *([str(layers)] if layers else [])])
        rows.append((name, settings.model, backbone, f"{len(todo.get(name, ()))} of {len(planned.jobs)}"))
    title = f"{plan.space.name}, {plan.selection.name}: {sizes} rows"
    console.table(title, ("member", "model", "backbone", "jobs to run"), rows)


def _gather(plan: Plan, planned: Planned) -> None:
    """Average the jobs' predictions over seeds, and over folds where they predict the same rows."""
    space, first = plan.space, planned.jobs[0]
    folds = planned.factory.settings.predict_folds or len(planned.jobs)
    predictions: store.Predictions = {}
    for part in first.outputs:
        source = space.data.splits[first.outputs[part].split]
        alike: dict[str, list[Job]] = {}
        for job in planned.jobs:
            if part == "oof" or job.fold < folds:
                alike.setdefault(job.outputs[part].key, []).append(job)
        back = np.argsort(np.concatenate([source.order[jobs[0].outputs[part].rows] for jobs in alike.values()]))
        found = [[job.read(space.models, part) or {} for job in jobs] for jobs in alike.values()]
        predictions[part] = {
            name: concatenate([average([values[name] for values in own]) for own in found])[back]
            for name in planned.factory.targets
        }
    about = [read_json(space.models / job.folder / "job.json") for job in planned.jobs]
    made = {key: about[-1][key] for key in ("hardware", "libraries")}
    if planned.pretraining:
        made["pretrained"] = {"job": planned.pretraining.folder, "digest": backbone_of(space.models / first.folder)}
    _store(plan, planned, predictions, made | {"seconds": round(sum(job["seconds"] for job in about), 1)})


def _refresh(plan: Plan, planned: Planned) -> None:
    """The predictions stand, but a path or a held-out label may have changed, and the files show those too."""
    name = planned.factory.name
    record = read_record(store.paths(plan.space, name)["record"])
    if any(record.get(key) != value for key, value in _inputs(plan, planned).items()):
        stored = store.read(plan.space, plan.selection, name)
        made = {key: own for key, own in record.items() if key in ("hardware", "libraries", "seconds", "pretrained")}
        _store(plan, planned, stored.predictions, made)


def _inputs(plan: Plan, planned: Planned) -> dict[str, Any]:
    """The part of a member's record that says what it was made from."""
    settings = planned.factory.settings.model_dump(mode="json")
    return {
        "hash": planned.hash,
        "data": store.data_key(plan.space, plan.protocol, settings),
        "protocol": plan.protocol,
        "settings": settings,
        "digests": planned.factory.digests,
        **planned.factory.noted,
    }


def _store(plan: Plan, planned: Planned, predictions: store.Predictions, made: dict[str, Any]) -> None:
    space, factory = plan.space, planned.factory
    rows, folds = space.held_out(plan.selection)
    scores: dict[str, list[float | None]] = {}
    for name, task in factory.targets.items():
        answers = task.decide(predictions["oof"][name], {}, rows.inputs)
        in_folds = (folds == fold for fold in np.unique(folds))
        found = (task.score(rows.labels[name][held], answers[held], rows.inputs[held]) for held in in_folds)
        scores[name] = [None if np.isnan(score) else round(score, 6) for score in found]
    record = {**_inputs(plan, planned), "fold_scores": scores, **made, "jobs": [job.folder for job in planned.jobs]}
    store.write(space, plan.selection, factory.name, predictions, record)
