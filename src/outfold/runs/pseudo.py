"""Pseudo-labels on the test rows, kept apart for each fold."""

from dataclasses import replace

import numpy as np

from outfold.ensemble.weights import least_squares
from outfold.runs import store
from outfold.runs.job import Job, Part
from outfold.runs.plan import Plan
from outfold.tasks.metrics import as_prediction


def with_pseudo_labels(plan: Plan, name: str) -> list[Job]:
    """The member's jobs. Fold k's gain the test rows, labelled by the teachers' fold-k models, which never saw fold k.

    Several teachers are weighted by non-negative least squares on the OOF rows of the other folds.
    """
    space, planned = plan.space, plan.members[name]
    if not planned.teachers:
        return planned.jobs
    rows, folds = space.held_out(plan.selection)
    oofs = {
        teacher: store.read(space, plan.selection, teacher, trusted=True).predictions["oof"]
        for teacher in planned.teachers
    }
    jobs = []
    for job in planned.jobs:
        test, labels = job.outputs["test"], {}
        for target_name, target in job.spec.targets.items():
            teachers = [teacher for teacher in oofs if target_name in oofs[teacher]]
            if not teachers:
                labels[target_name] = as_prediction(target, np.full(len(test.rows), np.nan))
                continue
            truth = rows.labels[target_name]
            others = (folds != job.fold) & ~np.isnan(truth)
            stacked = np.stack([oofs[teacher][target_name][others] for teacher in teachers])
            weights = least_squares(stacked, as_prediction(target, truth[others]))
            own = np.stack([_fold_mean(plan, teacher, job.fold, target_name) for teacher in teachers])
            labels[target_name] = np.tensordot(weights, own, 1)
        jobs.append(replace(job, fit=(*job.fit, Part("test", test.rows, test.key, labels))))
    return jobs


def _fold_mean(plan: Plan, teacher: str, fold: int, target: str) -> np.ndarray:
    jobs = [job for job in plan.members[teacher].jobs if job.fold == fold]
    return np.mean([(job.read(plan.space.models, "test") or {})[target] for job in jobs], 0)
