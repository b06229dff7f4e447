"""`python -m outfold.cli.extras ARGS` prints the extras that `outfold run ARGS` needs, for run.sh to install."""

import argparse
import sys
from pathlib import Path

from outfold import config
from outfold.config.member import EXTRA_OF
from outfold.errors import OutfoldError
from outfold.training.gpu import has_gpu_driver


def needed(arguments: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    for option in ("--profile", "--members", "--input", "--workdir", "--metric", "--budget", "--target"):
        parser.add_argument(option)
    extras = {"ray"} if any(word.startswith("--ray") for word in arguments) else set()
    try:
        options, rest = parser.parse_known_args(arguments)
        names = [word for word in rest if word in config.built_in_names() or Path(word).exists()]
        for name in names or config.built_in_names():
            if name not in config.built_in_names() and (Path(name).is_dir() or name.lower().endswith(".zip")):
                name = str(Path(name, "competition.toml"))
                if not Path(name).is_file():  # Its members are yet to be planned, and on a GPU one may be a decoder.
                    extras |= {"decoder"} if has_gpu_driver() else set()
                    continue
            extras |= _extras_of(config.load(config.find(name)), options.profile, options.members)
    except (OutfoldError, argparse.ArgumentError):
        pass  # The run itself says what is wrong.
    return sorted(extras)


def _extras_of(competition: config.Competition, profile: str | None, members: str | None) -> set[str]:
    profiles = competition.profiles
    defaults = [name for name in profiles if name in ("quick", "full")] or list(profiles)[:1]
    chosen = [profile] if profile in profiles else defaults
    names = members.split(",") if members else [name for own in chosen for name in profiles[str(own)].members]
    known = [competition.members[name] for name in map(str.strip, names) if name in competition.members]
    return {EXTRA_OF[library] for member in known for library in member.libraries()}


if __name__ == "__main__":
    print(",".join(needed(sys.argv[1:])))
