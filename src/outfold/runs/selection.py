"""Choosing the members of a submission, from a profile or by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from outfold.config import Profile
from outfold.errors import InputError, suggest
from outfold.files import digest
from outfold.runs.folders import Folders
from outfold.training.gpu import has_usable_gpu


@dataclass(frozen=True)
class Selection:
    """The members of one submission, and its name."""

    name: str
    profile: Profile
    any_protocol: bool = False  # For analysis: members trained with and without dev may stand side by side.

    @property
    def held_out(self) -> str:
        """The split whose rows have OOF predictions."""
        return "dev" if self.profile.protocol == "dev" else "train"


def select(folders: Folders, profile: str | None, members: Sequence[str]) -> Selection:
    """A profile's members or, under its protocol, the members named."""
    profiles = folders.competition.profiles
    if profile is not None and profile not in profiles:
        raise InputError(f"{folders.toml} has no profile '{profile}'. {suggest(profile, profiles)}")
    if not members:
        profile = profile or _default_profile(list(profiles))
        selection = Selection(profile, profiles[profile])
    else:
        members = list(dict.fromkeys(members))
        base = profiles[profile] if profile else Profile(members=["all"])
        pinned = {target: weights for target, weights in base.weights.items() if set(weights) <= set(members)}
        label = "+".join(sorted(members))
        label = label if len(label) <= 60 else digest(label)[:10]
        name = f"{profile or 'members'}@{label}"  # No profile's name can hold an @.
        selection = Selection(name, base.model_copy(update={"members": members, "weights": pinned}))
    if selection.profile.protocol != "folds" and not folders.competition.files.dev:
        raise InputError(
            f"{folders.toml}: the profile {profile} has the protocol '{selection.profile.protocol}', which needs "
            "files.dev. Add it, or choose another profile with --profile."
        )
    _check(folders, selection.profile)
    return selection


def _default_profile(names: list[str]) -> str:
    if "full" in names and has_usable_gpu():
        return "full"
    return "quick" if "quick" in names else names[0]


def _check(folders: Folders, profile: Profile) -> None:
    competition, toml = folders.competition, folders.toml
    known = [*competition.members, *folders.stored_members()]
    covered: set[str] = set()
    for name in profile.members:
        if name not in known:
            remedy = suggest(name, known)
            raise InputError(f"{toml} has no member '{name}', and {folders.oof} has no OOF file of it. {remedy}")
        covered.update(getattr(competition.members.get(name), "targets", None) or competition.targets)
    if missing := [target for target in competition.targets if target not in covered]:
        raise InputError(f"None of {', '.join(profile.members)} covers {missing[0]}. Add one that does.")
