"""A member with some settings changed, trained on some folds. Nothing here touches an OOF file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from outfold.errors import InputError, suggest
from outfold.runs import store
from outfold.runs.job import Job
from outfold.runs.plan import Plan
from outfold.runs.preparing import Runner, ready_jobs
from outfold.runs.reuse import adopt
from outfold.runs.workspace import Selection, Workspace
from outfold.tasks import Values
from outfold.tasks.ragged import average, concatenate

Changes = Mapping[str, Any]


def require_member(space: Workspace, member: str) -> None:
    if member not in space.competition.members:
        raise InputError(f"{space.toml} has no member '{member}'. {suggest(member, space.competition.members)}")


def free_name(space: Workspace, wanted: str) -> str:
    """`wanted`, with a number if a member, a profile or an OOF file has that name."""
    taken = {*space.competition.members, *space.competition.profiles, *space.stored_members()}
    return next(name for number in count(1) if (name := f"{wanted}{number if number > 1 else ''}") not in taken)


def rows_of(space: Workspace, selection: Selection, folds: Sequence[int]) -> np.ndarray:
    """The places in their file of these folds' held-out rows, fold by fold and by id."""
    rows, fold_of_row = space.held_out(selection)
    return np.concatenate([rows.order[fold_of_row[rows.order] == fold] for fold in folds])


@dataclass(frozen=True)
class Variant:
    plan: Plan
    name: str  # In the plan.
    folder: str  # Of its jobs, under models/<competition>/.
    stored: Values | None  # Its OOF predictions, if oof/ has current ones.

    @property
    def hash(self) -> str:
        return self.plan.members[self.name].hash

    @property
    def jobs(self) -> list[Job]:
        return [self._placed(job) for job in self.plan.members[self.name].jobs]

    def _placed(self, job: Job) -> Job:
        """It predicts only the held-out rows. A later run finds its weights, and predicts the test rows with them."""
        return replace(job, factory=replace(job.factory, name=self.folder), outputs={"oof": job.outputs["oof"]})

    def ready(self, jobs: Sequence[Job], run: Runner) -> list[Job]:
        """These jobs of its own, with all that they need from other members. `run` does what must come first."""
        keys = {job.key for job in jobs}
        planned = [job for job in self.plan.members[self.name].jobs if job.key in keys]
        return [self._placed(job) for job in ready_jobs(self.plan, self.name, planned, run)] if planned else []

    def missing(self, folds: Sequence[int]) -> list[Job]:
        """The jobs that must run before `values` can be had. Those trained under another name are taken over."""
        root = self.plan.space.models
        jobs = [] if self.stored else [job for job in self.jobs if job.fold in folds]
        adopt(jobs, root)
        return [job for job in jobs if not job.read(root, "oof")]

    def values(self, folds: Sequence[int]) -> Values:
        """Its predictions for `rows_of` these folds."""
        space = self.plan.space
        if self.stored:
            rows = rows_of(space, self.plan.selection, folds)
            return {target: values[rows] for target, values in self.stored.items()}
        by_fold = [[job.read(space.models, "oof") or {} for job in self.jobs if job.fold == fold] for fold in folds]
        return {
            target: concatenate([average([values[target] for values in seeds]) for seeds in by_fold])
            for target in self.jobs[0].factory.targets
        }

    def check(self) -> None:
        """Raise InputError for whatever would stop it from training."""
        self.jobs[0].factory.check(self.plan.space.cache)


def make_variant(space: Workspace, selection: Selection, member: str, changes: Changes, folder: str = "") -> Variant:
    """Its jobs go where the member's own do, or else into `folder` under models/<competition>/."""
    space.assignment  # noqa: B018  Read once, so that the changed workspace shares the data and the folds.
    name = member
    if changes:  # It needs a name of its own, since it may learn from the unchanged member.
        name = free_name(space, f"{member}-new")
        space = space.with_member(name, {"like": member, **changes})
    plan = Plan(space, replace(selection, profile=selection.profile.model_copy(update={"members": [name]})))
    plan.require_all()
    planned = plan.members[name]
    if plan.state(name) == "current":
        return Variant(plan, name, member, store.read(space, selection, name).predictions["oof"])
    for needed in planned.upstream:
        if plan.state(needed) != "current" or not all(job.is_done(space.models) for job in plan.members[needed].jobs):
            command = f"outfold train {space.reference} --members {','.join(planned.upstream)}"
            raise InputError(f"{member} would learn from {needed}, which is not trained. Run: {command}")
    return Variant(plan, name, folder or member, None)


def train_missing(run: Runner, variants: Sequence[Variant], folds: Sequence[int]) -> None:
    """Fold by fold, so that work which is cut short leaves whole folds."""
    jobs: dict[str, Job] = {}  # By key: variants may have jobs in common, which `missing` then takes over.
    for variant in variants:
        jobs |= {job.key: job for job in variant.ready(variant.missing(folds), run)}
    if jobs:
        list(run(sorted(jobs.values(), key=lambda job: job.fold)))
    for variant in variants:
        variant.missing(folds)
