"""From a selection of members to their jobs."""

from typing import Literal

from outfold.errors import InputError
from outfold.runs import store
from outfold.runs.job import is_fitted
from outfold.runs.model_factory import ModelFactory, make_factory
from outfold.runs.planned import Planned, Planner
from outfold.runs.reading import Splits
from outfold.runs.records import read_record
from outfold.runs.workspace import Selection, Workspace

State = Literal["current", "stale", "damaged", "missing"]


class Plan:
    """The selection's own members and those that they need, in an order that puts the needed ones first.

    Without `download` it fetches nothing, and serves only to say what is current.
    """

    def __init__(self, space: Workspace, selection: Selection, download: bool = True) -> None:
        self.space, self.selection, self.protocol = space, selection, selection.profile.protocol
        self.members: dict[str, Planned] = {}
        self.refused: dict[str, InputError] = {}
        self._splits = Splits(space)
        self.splits = self._splits.by_id  # Members add their extra and unlabelled files.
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
        root, jobs = self.space.models, self.members[name].jobs
        stored = [job for job in jobs if (root / job.folder).exists()]
        whole = all(is_fitted(root / job.folder) and job.fits_its_backbone(root) for job in stored)
        return self.state(name) == "current" and whole

    def _add(self, name: str, waiting: tuple[str, ...]) -> None:
        """`waiting` are the members that need this one."""
        if name in self.members or name in self.refused:
            return
        if name in waiting:
            raise InputError(f"{self.space.toml}: what {name} learns from depends on itself. Remove the circle.")
        try:
            factory = make_factory(self.space, name, self._download)
            teachers = [member for teacher in factory.needed("predictions") for member in self._members_of(teacher)]
            upstream = [*teachers, *factory.needed("models"), *factory.needed("oofs")]
            for member in upstream:
                if member not in self.space.competition.members:
                    raise InputError(f"It learns from {member}, which has no fold models here. Choose another.")
                self._add(member, (*waiting, name))
                if member in self.refused:
                    raise self.refused[member]
            needed = {member: self.members[member] for member in upstream}
            planner = Planner(factory, self._splits, self.protocol, needed, teachers, self._shares(factory, teachers))
            self.members[name] = planner.plan(self._held_out)
        except InputError as error:
            self.refused[name] = error

    def _members_of(self, teacher: str) -> list[str]:
        """A teacher is a member, or those of a profile that can teach, which one that reads OOFs cannot."""
        profiles, members = self.space.competition.profiles, self.space.competition.members
        if teacher not in profiles.keys() - members:
            return [teacher]
        listed = profiles[teacher].members
        return [name for name in listed if not getattr(members.get(name), "oofs", None)] or listed

    def _shares(self, factory: ModelFactory, teachers: list[str]) -> dict[str, dict[str, float]]:
        """For `distil`: equal shares, or the weights that a teaching profile pins.

        Weights that were tuned on OOFs would not do, since every other fold's OOFs come from this fold's labels.
        """
        profiles, shares = self.space.competition.profiles, {}
        for target in factory.targets if factory.settings.distil else ():
            weights = dict.fromkeys(teachers, 1.0)
            for name in factory.settings.distil:
                if self._members_of(name) != [name] and (pinned := profiles[name].weights.get(target)):
                    weights |= {member: pinned.get(member, 0.0) for member in self._members_of(name)}
            weights = {name: own * (target in self.members[name].factory.targets) for name, own in weights.items()}
            shares[target] = {name: own / sum(weights.values()) for name, own in weights.items() if own}
        return shares
