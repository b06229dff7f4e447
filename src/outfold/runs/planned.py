"""One member's jobs: which rows each fold learns from and predicts, and the hash of all that it depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.data.more_rows import require_labels
from outfold.errors import InputError
from outfold.files import digest
from outfold.runs.job import Job, Subset
from outfold.runs.model_factory import ModelFactory
from outfold.runs.pretraining import pretraining_job
from outfold.runs.reading import Reading, Splits
from outfold.runs.workspace import Workspace

# What must be equal for one member's stored weights to mean the same in another's network.
_OF_THE_NETWORK = ("model", "layers", "lora", "train_embeddings")


@dataclass(frozen=True)
class Planned:
    """One member's jobs. `ready_jobs` completes them with what other members have made."""

    reading: Reading
    jobs: list[Job]
    upstream: list[str]  # The members that must train first: its teachers, and those that it starts from or stacks.
    teachers: list[str]
    shares: dict[str, dict[str, float]]  # For `distil`, by target: what each teacher counts for.
    unlabelled: dict[int, list[Subset]]  # By fold: the rows that only teachers label.

    @property
    def factory(self) -> ModelFactory:
        return self.reading.factory

    @property
    def pretraining(self) -> Job | None:
        return self.jobs[0].pretraining

    def learned_parts(self) -> list[Subset]:
        """What every fold learns from, for one seed, with the rows that teachers will label."""
        one_a_fold = {job.fold: job for job in self.jobs}.values()
        return [part for job in one_a_fold for part in (*job.fit, *self.unlabelled[job.fold])]

    def check(self, space: Workspace) -> None:
        """Raise InputError for whatever would stop it from training."""
        self.factory.check(space.cache)
        if self.pretraining and not self.pretraining.is_done(space.models):
            self.pretraining.factory.check(space.cache)

    @cached_property
    def jobs_hash(self) -> str:
        return digest([(job.key, {name: part.key for name, part in job.outputs.items()}) for job in self.jobs])

    @property
    def hash(self) -> str:
        """Stands for the member's files in oof/."""
        folds = self.factory.settings.predict_folds
        return digest(self.jobs_hash, folds) if folds else self.jobs_hash


class Planner:
    """Plans one member. `upstream` holds the planned members that it needs, and `teachers` names some of them."""

    def __init__(
        self,
        factory: ModelFactory,
        splits: Splits,
        protocol: str,
        upstream: Mapping[str, Planned],
        teachers: list[str],
        shares: dict[str, dict[str, float]],
    ) -> None:
        self.factory, self.splits, self.protocol = factory, splits, protocol
        self.upstream, self.teachers, self.shares = upstream, teachers, shares
        self.reading, self.stacked = Reading(factory, splits), [upstream[name] for name in factory.needed("oofs")]
        self.extra = [splits.add(file, labelled=True) for file in dict.fromkeys(factory.settings.extra_data)]
        self.pool = [splits.add(file, labelled=False) for file in dict.fromkeys(factory.settings.unlabelled)]
        for split in self.extra:
            require_labels(splits.sources[split], factory.targets)
            self.reading.include_labelled(split)
        for split in self.pool:
            self.reading.include(split)
        self.pretraining = pretraining_job(factory, splits, self.pool)
        self._check()

    def _check(self) -> None:
        if self.stacked and self.protocol == "dev":
            raise InputError("Under the protocol 'dev' the training rows have no OOFs. Remove oofs, or use folds.")
        for name in self.teachers:
            if self.upstream[name].factory.needed("oofs"):
                raise InputError(
                    f"{name} cannot teach: it read OOFs, so each of its models has seen every fold's labels at second "
                    "hand. Name the other teachers without it."
                )
        if (start := getattr(self.factory.settings, "start_from", None)) in self.factory.needed("models"):
            self._check_start(self.upstream[start])

    def _check_start(self, other: Planned) -> None:
        def network(factory: ModelFactory, pretraining: Job | None) -> dict[str, Any]:
            settings = {key: getattr(factory.settings, key, None) for key in _OF_THE_NETWORK}
            return settings | {
                "backbone": factory.digests.get("backbone"),
                "mlm_steps": pretraining and pretraining.key,
            }

        own, theirs = network(self.factory, self.pretraining), network(other.factory, other.pretraining)
        if differing := [key for key in own if own[key] != theirs[key]]:
            name = other.factory.name
            raise InputError(
                f'It starts from {name}, but the two differ in {differing[0]}. Begin with like = "{name}".'
            )
        if not getattr(other.factory.settings, "epochs", 0):
            raise InputError(f"It starts from {other.factory.name}, which trains no weights. Remove start_from.")

    def plan(self, folds: np.ndarray) -> Planned:
        """`folds` gives the fold of each row that gets an OOF prediction."""
        jobs, unlabelled = [], {}
        for fold in range(folds.max() + 1):
            scored = self._scored(folds == fold)
            unlabelled[fold] = self._unlabelled(scored) if self.teachers else []
            jobs += self._jobs(fold, scored, unlabelled[fold])
        for split in self.extra:
            if not any(len(part.rows) for job in jobs for part in job.fit if part.split == split):
                raise InputError(
                    f"Every row of {self.splits.sources[split].name} is like a dev row or a held-out one, so none can "
                    'train. To train on dev, set protocol = "folds+dev" in the profile.'
                )
        return Planned(self.reading, jobs, list(self.upstream), self.teachers, self.shares, unlabelled)

    def _scored(self, held: np.ndarray) -> dict[str, np.ndarray]:
        """By split, the rows that this fold's model is scored on. It may learn from no twin of theirs."""
        scored = {} if self.protocol == "dev" else {"train": held}
        if "dev" in self.splits.sources and self.protocol != "folds+dev":
            scored["dev"] = np.ones(len(self.splits.sources["dev"]), bool)
        return scored

    def _unlabelled(self, scored: dict[str, np.ndarray]) -> list[Subset]:
        """The test rows, and then those of each unlabelled file.

        `pseudo_labels` takes all the test rows, since they are what it is for. A distilled model is for new rows.
        """
        test = self.reading.to_predict("test", self.splits.apart("test", scored) if self.shares else None)
        return [test, *(self.reading.to_predict(split, self.splits.apart(split, scored)) for split in self.pool)]

    def _jobs(self, fold: int, scored: dict[str, np.ndarray], unlabelled: list[Subset]) -> list[Job]:
        factory, reading, fit = self.factory, self.reading, self._fit(fold, scored)
        dev = reading.to_learn("dev") if self.protocol == "dev" else None
        judged = dev and (dev.key, [target.metric for target in factory.targets.values()])
        starts = {
            name: next(job for job in self.upstream[name].jobs if job.fold == fold) for name in factory.needed("models")
        }
        inputs = (factory.identity, fold, [part.key for part in fit], judged, self._sources(fit, unlabelled, starts))
        fields: dict[str, Any] = {
            "outputs": self._outputs(scored),
            "split_keys": reading.split_keys,
            "starts_from": {name: job.folder for name, job in starts.items()},
            "same_targets": all(list(job.factory.targets) == list(factory.targets) for job in starts.values()),
            "pretraining": self.pretraining,
        }
        seeds = dict.fromkeys(factory.settings.seeds)
        return [Job(factory, fold, seed, digest(*inputs, seed), tuple(fit), dev, **fields) for seed in seeds]

    def _fit(self, fold: int, scored: dict[str, np.ndarray]) -> list[Subset]:
        trains = None if self.protocol == "dev" else self.splits.space.assignment.trains(fold)
        with_dev = self.protocol == "folds+dev" and not self.stacked  # Dev rows have no OOFs.
        others = [*(["dev"] if with_dev else []), *self.extra]
        parts = [self.reading.to_learn(split, self.splits.apart(split, scored)) for split in others]
        return [self.reading.to_learn("train", trains), *parts]

    def _outputs(self, scored: dict[str, np.ndarray]) -> dict[str, Subset]:
        held_out, outputs = next(iter(scored)), {"test": self.reading.to_predict("test")}
        if "dev" in scored:
            outputs["dev"] = self.reading.to_predict("dev")
        if self.stacked:  # Other predictions for these rows are other inputs.
            outputs = _keyed(outputs, [planned.hash for planned in self.stacked])
        outputs["oof"] = self.reading.to_predict(held_out, scored[held_out])
        ranges = [task.bounds for task in self.factory.targets.values() if task.bounds]  # Predictions are clipped.
        return _keyed(outputs, ranges) if ranges else outputs

    def _sources(self, fit: list[Subset], unlabelled: list[Subset], starts: Mapping[str, Job]) -> list[Any]:
        """What a fold's model depends on besides its own settings and labelled rows."""
        teachers = [self.upstream[name] for name in self.teachers]
        sources: list[Any] = [teacher.jobs_hash for teacher in teachers]
        # Those hashes cover the test rows, unless this member reads other columns of them or leaves some out.
        others = unlabelled if self.shares or self.factory.needed("column") else unlabelled[1:]
        for part in [*(fit if self.shares else ()), *others]:
            for teacher in teachers:
                teacher.reading.include(part.split)
            sources.append([part.key, *(teacher.reading.split_keys[part.split] for teacher in teachers)])
        if self.shares:
            sources.append(self.shares)
        sources += [job.key for job in (*starts.values(), self.pretraining) if job]
        return sources + [[(job.key, job.outputs["oof"].key) for job in planned.jobs] for planned in self.stacked]


def _keyed(outputs: Mapping[str, Subset], more: Any) -> dict[str, Subset]:
    return {name: replace(part, key=digest(part.key, more)) for name, part in outputs.items()}
