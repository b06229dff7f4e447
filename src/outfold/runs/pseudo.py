"""Labels from teachers. Fold k's student gets them from the teachers' fold-k models, which never saw fold k."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.ensemble.weights import least_squares
from outfold.files import digest
from outfold.runs import store
from outfold.runs.job import Job, Subset
from outfold.runs.plan import Plan
from outfold.tasks import Values
from outfold.tasks.ragged import average, has_label

Weights = dict[str, dict[str, float]]  # By target, then by teacher.


def lessons(plan: Plan, name: str, teacher: str, jobs: Sequence[Job]) -> list[Job]:
    """The teacher's fitted jobs, set to predict the rows that these jobs of a student need besides the test rows."""
    student, reading, found = plan.members[name], plan.members[teacher].reading, []
    for fold, job in {job.fold: job for job in jobs}.items():
        parts = [*(job.fit if student.shares else ()), *student.unlabelled[fold]]
        outputs = {_output(part.split): reading.to_predict(part.split) for part in parts if part.split != "test"}
        ranges = [task.bounds for task in reading.factory.targets.values()]  # Predictions are clipped.
        outputs = {key: replace(part, key=digest(part.key, ranges)) for key, part in outputs.items()}
        own_jobs = (own for own in plan.members[teacher].jobs if own.fold == fold)
        found += [replace(own, fit=(), outputs=own.outputs | outputs, starts_from={}) for own in own_jobs]
    return found


def with_pseudo_labels(plan: Plan, name: str, jobs: Sequence[Job] | None = None) -> list[Job]:
    """These jobs, or else all the member's, with the test rows and the unlabelled ones added under teachers' labels.

    With `distil`, the labels of their own rows are also mixed with the teachers'. The `lessons` must have run.
    """
    planned = plan.members[name]
    jobs = planned.jobs if jobs is None else jobs
    return [_taught(plan, name, job) for job in jobs] if planned.teachers else list(jobs)


def _output(split: str) -> str:
    return split if split == "test" else f"rows-{digest(split)[:6]}"


def _taught(plan: Plan, name: str, job: Job) -> Job:
    planned, share = plan.members[name], job.factory.settings.distil_share
    weights = planned.shares or _fitted_weights(plan, planned.teachers, job)
    teachers = {teacher: lessons(plan, name, teacher, [job]) for teacher in planned.teachers}

    def said(part: Subset) -> Values:
        """The teachers' blend for these rows, for the targets that any of them has."""
        output, root = _output(part.split), plan.space.models
        read = {teacher: [own.read(root, output) or {} for own in seeds] for teacher, seeds in teachers.items()}
        blends = {}
        for target, own in weights.items():
            parts = [weight * average([seed[target] for seed in read[teacher]]) for teacher, weight in own.items()]
            if parts:
                blends[target] = sum(parts[1:], parts[0])[part.rows]
        return blends

    def softened(part: Subset) -> Subset:
        own = part.labels or {}
        mixed = {target: (1 - share) * own[target] + share * values for target, values in said(part).items()}
        return replace(part, labels=own | mixed)

    def labelled(part: Subset) -> Subset:
        rows, targets = len(part.rows), job.factory.targets
        nothing = {key: np.full((rows, task.width)[: 1 + task.has_columns], np.nan) for key, task in targets.items()}
        return replace(part, labels=nothing | said(part))

    own_rows = map(softened, job.fit) if planned.shares else job.fit
    return replace(job, fit=(*own_rows, *map(labelled, planned.unlabelled[job.fold])))


def _fitted_weights(plan: Plan, teachers: list[str], job: Job) -> Weights:
    """Non-negative least squares on the teachers' OOF predictions for the rows that this fold trains on."""
    space, weights = plan.space, {}
    rows, folds = space.held_out(plan.selection)
    oofs = {teacher: store.read(space, plan.selection, teacher).predictions["oof"] for teacher in teachers}
    trains = space.assignment.trains(job.fold) if folds.any() else np.zeros(len(rows), bool)
    for target, task in job.factory.targets.items():
        if having := [teacher for teacher in oofs if target in oofs[teacher]]:
            others = np.flatnonzero(trains & has_label(rows.labels[target]))
            wanted = task.as_prediction(rows.labels[target], rows.first_texts)[others]
            found = least_squares([oofs[teacher][target][others] for teacher in having], wanted)
            weights[target] = dict(zip(having, found.tolist(), strict=True))
    return weights
