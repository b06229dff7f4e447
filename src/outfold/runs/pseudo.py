"""Pseudo-labels on the test rows, kept apart for each fold."""

from dataclasses import replace
from typing import Any

import numpy as np

from outfold.ensemble.weights import least_squares
from outfold.runs import store
from outfold.runs.job import Job, Subset
from outfold.runs.plan import Plan
from outfold.tasks.ragged import average, has_label


def with_pseudo_labels(plan: Plan, name: str) -> list[Job]:
    """The member's jobs. Fold k's gain the test rows, labelled by the teachers' fold-k models, which never saw fold k.

    Several teachers are weighted by non-negative least squares on the OOF rows of the other folds.
    """
    space, planned = plan.space, plan.members[name]
    if not planned.teachers:
        return planned.jobs
    rows, folds = space.held_out(plan.selection)
    oofs = {teacher: store.read(space, plan.selection, teacher).predictions["oof"] for teacher in planned.teachers}
    jobs = []
    for job in planned.jobs:
        test, labels = job.outputs["test"], {}
        for target, task in job.factory.targets.items():
            teachers = [teacher for teacher in oofs if target in oofs[teacher]]
            if not teachers:
                labels[target] = np.full((len(test.rows), task.width)[: 1 + task.has_columns], np.nan)
                continue
            others = (
                np.flatnonzero(space.assignment.trains(job.fold) & has_label(rows.labels[target]))
                if folds.any()
                else np.arange(0)
            )
            wanted = task.as_prediction(rows.labels[target], rows.first_texts)[others]
            weights = least_squares([oofs[teacher][target][others] for teacher in teachers], wanted)
            parts = [
                weight * _fold_mean(plan, teacher, job.fold, target)
                for weight, teacher in zip(weights, teachers, strict=True)
            ]
            labels[target] = sum(parts[1:], parts[0])
        jobs.append(replace(job, fit=(*job.fit, Subset("test", test.rows, test.key, labels))))
    return jobs


def _fold_mean(plan: Plan, teacher: str, fold: int, target: str) -> Any:
    jobs = [job for job in plan.members[teacher].jobs if job.fold == fold]
    return average([(job.read(plan.space.models, "test") or {})[target] for job in jobs])
