"""From planned jobs to jobs that can run: with their pretrained backbone, their teachers' labels and others' OOFs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from outfold.console import note
from outfold.files import remove
from outfold.runs import store
from outfold.runs.features import stack_oofs
from outfold.runs.job import Job, Subset, is_fitted
from outfold.runs.plan import Plan
from outfold.runs.pretraining import with_backbone
from outfold.runs.pseudo import lessons, with_pseudo_labels
from outfold.runs.reuse import adopt

Runner = Callable[[Sequence[Job]], Iterator[Job]]  # Yields each job as it finishes.


def ready_jobs(plan: Plan, name: str, jobs: Sequence[Job], run: Runner) -> list[Job]:
    """These jobs of a member whose upstream members have been trained. `run` does the work that must come first."""
    planned, root = plan.members[name], plan.space.models
    adopt(jobs, root)
    if planned.pretraining:
        if not planned.pretraining.is_done(root):
            note(f"{name}: masked-language-model training, once for all folds.")
            list(run([planned.pretraining]))
        for job in jobs:  # Other hardware makes other weights, and a fold model holds only the layers that it trained.
            if is_fitted(root / job.folder) and not job.fits_its_backbone(root):
                remove(root / job.folder)
    for teacher in planned.teachers:
        if todo := [job for job in lessons(plan, name, teacher, jobs) if not job.is_done(root)]:
            note(f"{teacher} labels rows for {name}.")
            list(run([with_backbone(job, root) for job in todo]))
    return [with_backbone(job, root) for job in _with_oofs(plan, name, with_pseudo_labels(plan, name, jobs))]


def _with_oofs(plan: Plan, name: str, jobs: list[Job]) -> list[Job]:
    """Training rows get other members' OOF predictions, and dev and test rows those of all their fold models."""
    factory, sources = plan.members[name].factory, plan.space.data.splits
    if not (members := factory.needed("oofs")):
        return jobs
    stored = [store.read(plan.space, plan.selection, member).predictions for member in members]

    def filled(part: Subset) -> Subset:
        predictions = [own["oof" if part.split == "train" else part.split] for own in stored]
        return replace(part, oofs=stack_oofs(predictions, factory.targets, sources[part.split].order[part.rows]))

    return [
        replace(job, fit=tuple(map(filled, job.fit)), outputs={key: filled(part) for key, part in job.outputs.items()})
        for job in jobs
    ]
