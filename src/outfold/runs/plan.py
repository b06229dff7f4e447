"""From a selection of members to their jobs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from outfold.data.dataset import Rows
from outfold.data.duplicates import same_rows
from outfold.data.groups import Twins
from outfold.errors import InputError
from outfold.files import digest
from outfold.runs import store
from outfold.runs.job import Job, Subset, is_fitted
from outfold.runs.member_inputs import by_id, row_hashes
from outfold.runs.model_factory import ModelFactory, make_factory
from outfold.runs.records import read_record
from outfold.runs.row_weights import column_weights
from outfold.runs.workspace import Selection, Workspace

State = Literal["current", "stale", "damaged", "missing"]


@dataclass(frozen=True)
class Planned:
    """One member's jobs."""

    factory: ModelFactory
    jobs: list[Job]
    teachers: list[str]
    upstream: list[str]  # The members that must train first: its teachers, and those that it starts from.

    @cached_property
    def hash(self) -> str:
        return digest([(job.key, {name: part.key for name, part in job.outputs.items()}) for job in self.jobs])


class Plan:
    """The selection's own members and those that they need, in an order that puts the needed ones first.

    Without `download` it fetches nothing, and serves only to say what is current.
    """

    def __init__(self, space: Workspace, selection: Selection, download: bool = True) -> None:
        self.space, self.selection, self.protocol = space, selection, selection.profile.protocol
        self.members: dict[str, Planned] = {}
        self.refused: dict[str, InputError] = {}
        self.splits = {name: by_id(rows) for name, rows in space.data.splits.items()}
        self._held_out, self._download = space.held_out(selection)[1], download
        for name in selection.profile.members:
            if name in space.competition.members:
                self._add(name, ())

    def require_all(self) -> None:
        """Stop for a member that cannot run, with the option that leaves it out."""
        if not self.refused:
            return
        name, error = next(iter(self.refused.items()))
        rest = [member for member in self.selection.profile.members if member not in self.refused]
        message = f"{self.space.toml.name}, member {name}: {error}"
        if rest:
            profile = self.selection.name.partition("@")[0]
            option = f"--profile {profile} " if profile in self.space.competition.profiles else ""
            message += f"\nTo run without {', '.join(self.refused)}: {option}--members {','.join(rest)}"
        raise InputError(message)

    def state(self, name: str) -> State:
        """The one rule for whether a member's files in oof/ may be used. Every command and `load` go by it."""
        files = store.paths(self.space, name)
        if not files["oof"].exists():
            return "missing"
        record = read_record(files["record"])
        if name in self.space.competition.members:
            current = name in self.members and record.get("hash") == self.members[name].hash
        else:  # A teammate's, or no longer in the TOML file. Only its data can be compared.
            current = not record or record["data"] == store.data_key(self.space, self.protocol, record["settings"])
        if not current:
            return "stale"
        return "current" if store.is_whole(files, record) else "damaged"

    def is_finished(self, name: str) -> bool:
        """Current, and with no damaged weights. Absent weights are fine: oof/ may come from another machine."""
        folders = (self.space.models / job.folder for job in self.members[name].jobs)
        return self.state(name) == "current" and all(is_fitted(folder) or not folder.exists() for folder in folders)

    def _add(self, name: str, waiting: tuple[str, ...]) -> None:
        """`waiting` are the members that need this one."""
        if name in self.members or name in self.refused:
            return
        if name in waiting:
            raise InputError(f"{self.space.toml}: what {name} learns from depends on itself. Remove the circle.")
        profiles, members = self.space.competition.profiles, self.space.competition.members
        try:
            factory = make_factory(self.space, name, self._download)
            teachers = [
                member
                for teacher in factory.needed("predictions")
                for member in (profiles[teacher].members if teacher in profiles.keys() - members else [teacher])
            ]
            upstream = [*teachers, *factory.needed("models")]
            for member in upstream:
                if member not in members:
                    raise InputError(f"It learns from {member}, which has no fold models here. Choose another.")
                self._add(member, (*waiting, name))
                if member in self.refused:
                    raise self.refused[member]
            reading = _Reading(factory, self.space, self.splits)
        except InputError as error:
            self.refused[name] = error
            return
        hashes = [self.members[member].hash for member in upstream]
        jobs = [job for fold in range(self._held_out.max() + 1) for job in self._jobs(reading, fold, hashes)]
        self.members[name] = Planned(factory, jobs, teachers, upstream)

    def _jobs(self, reading: "_Reading", fold: int, upstream_hashes: list[str]) -> list[Job]:
        factory, outputs, dev = reading.factory, {"test": reading.to_predict("test")}, None
        if self.protocol == "dev":
            fit, dev = [reading.to_learn("train")], reading.to_learn("dev")
            outputs |= {"oof": reading.to_predict("dev"), "dev": reading.to_predict("dev")}
        else:
            held = self._held_out == fold
            fit = [reading.to_learn("train", self.space.assignment.trains(fold))]
            outputs["oof"] = reading.to_predict("train", held)
            if self.protocol == "folds+dev":
                fit.append(reading.to_learn("dev", ~self._dev_twins.of(held)))
            elif "dev" in self.splits:
                outputs["dev"] = reading.to_predict("dev")
        if ranges := [task.bounds for task in factory.targets.values() if task.bounds]:  # Predictions are clipped.
            outputs = {name: replace(part, key=digest(part.key, ranges)) for name, part in outputs.items()}
        judged = dev and (dev.key, [target.metric for target in factory.targets.values()])
        inputs = (factory.identity, fold, [part.key for part in fit], judged, upstream_hashes)
        starts_from = {
            member: next(job.folder for job in self.members[member].jobs if job.fold == fold)
            for member in factory.needed("models")
        }
        return [
            Job(factory, fold, seed, digest(*inputs, seed), tuple(fit), dev, outputs, reading.split_keys, starts_from)
            for seed in dict.fromkeys(factory.settings.seeds)
        ]

    @cached_property
    def _dev_twins(self) -> Twins:
        """Dev rows that share a text or a group with held-out rows would leak."""
        splits = self.space.data.splits
        return Twins(splits["train"], splits["dev"], self.space.competition, self.space.assignment.near)


class _Reading:
    """All that one member reads of the data. Making it checks the member's columns in every file."""

    def __init__(self, factory: ModelFactory, space: Workspace, splits: dict[str, Rows]) -> None:
        self.factory, self._sources, settings = factory, space.data.splits, factory.settings
        if factory.needed("column"):
            texts = {name: factory.texts(rows) for name, rows in splits.items()}
            self._hashes = {name: row_hashes(settings, texts[name], rows) for name, rows in splits.items()}
        else:
            texts = {"train": splits["train"].texts}
            self._hashes = {name: rows.hashes[rows.order] for name, rows in self._sources.items()}
        self.split_keys = {name: digest(hashes) for name, hashes in self._hashes.items()}
        self._weights = column_weights(settings, splits["train"].inputs)
        self._same_rows = same_rows(texts["train"]) if settings.drop_duplicates else None

    def _places(self, split: str, chosen: np.ndarray | None) -> np.ndarray:
        """From marks on the rows in the file's order to their places by id."""
        source = self._sources[split]
        return np.arange(len(source)) if chosen is None else np.flatnonzero(chosen[source.order])

    def to_predict(self, split: str, chosen: np.ndarray | None = None) -> Subset:
        rows = self._places(split, chosen)
        return Subset(split, rows, digest(self._hashes[split][rows], {}))

    def to_learn(self, split: str, chosen: np.ndarray | None = None) -> Subset:
        source, rows = self._sources[split], self._places(split, chosen)
        if split == "train" and self._same_rows is not None:
            rows = rows[~pd.Series(self._same_rows[rows]).duplicated().to_numpy()]
        in_file = source.order[rows]
        texts = [source.first_texts[row] for row in in_file]
        targets = self.factory.targets
        labels = {name: task.as_prediction(source.labels[name][in_file], texts) for name, task in targets.items()}
        key = digest(self._hashes[split][rows], labels)
        if split != "train" or self._weights is None:
            return Subset(split, rows, key, labels)
        return Subset(split, rows, digest(key, self._weights[rows]), labels, self._weights[rows])
