"""Masked-language-model training as a job of its own, whose folder then serves a member as its backbone."""

from dataclasses import replace
from pathlib import Path

from outfold.backbones.hub import digest_checkpoint
from outfold.errors import InputError
from outfold.files import digest
from outfold.members.masked import MaskedSettings
from outfold.runs.job import Job
from outfold.runs.model_factory import ModelFactory
from outfold.runs.reading import Reading, Splits

_NAME = "@mlm"  # No member's name can hold an @.
_SHARED = {"max_length", "keep", "text", "clean", "lowercase", "shorten_repeats", "glove"}
_OWN = {"mlm_steps", "mlm_batch_size", "mlm_lr"}


def pretraining_job(member: ModelFactory, splits: Splits, pool: list[str]) -> Job | None:
    """The job for a member with `mlm_steps`. It reads the texts of train, dev, test and the splits in `pool`."""
    if not member.settings.mlm_steps:
        return None
    if "backbone" not in member.digests:
        raise InputError("mlm_steps needs a backbone. Add one, or remove it.")
    backbone = next(need.name for need in member.needs if need.setting == "backbone")
    settings = MaskedSettings(model="mlm", backbone=backbone, **member.settings.model_dump(include=_SHARED | _OWN))
    needs = settings.needs()
    files = {need.setting: member.files[need.setting] for need in needs if need.setting in member.files}
    digests = {need.setting: member.digests[need.setting] for need in needs if need.setting}
    factory = ModelFactory(_NAME, settings, needs, {}, member.first_column, files, digests)
    reading, names = Reading(factory, splits), [*splits.space.data.splits, *pool]
    for split in pool:
        reading.include(split)
    fit = tuple(reading.to_predict(split) for split in names)
    key = digest(factory.identity, settings.model_dump(include=_OWN), [part.key for part in fit])
    return Job(factory, 0, 0, key, fit, None, {}, reading.split_keys)


def with_backbone(job: Job, root: Path) -> Job:
    """The job on the checkpoint that its pretraining has left under `root`, if it has any."""
    if not job.pretraining:
        return job
    folder, factory = root / job.pretraining.folder, job.factory
    files, digests = factory.files | {"backbone": folder}, factory.digests | {"backbone": digest_checkpoint(folder)}
    return replace(job, factory=replace(factory, files=files, digests=digests), pretraining=None)
