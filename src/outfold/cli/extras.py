"""`python -m outfold.cli.extras ARGS` prints the extras that `outfold run ARGS` needs, for run.sh to install."""

import argparse
from pathlib import Path

from outfold import config
from outfold.errors import OutfoldError


def needed(arguments: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    for option in ("--profile", "--members", "--input", "--workdir"):
        parser.add_argument(option)
    extras = {"ray"} if any(word.startswith("--ray") for word in arguments) else set()
    try:
        options, rest = parser.parse_known_args(arguments)
        names = [word for word in rest if word in config.built_in_names() or Path(word).is_file()]
        for competition in (config.load(config.find(name)) for name in names or config.built_in_names()):
            profiles = competition.profiles
            default = [its for name, its in profiles.items() if name in ("quick", "full")] or list(profiles.values())[
                :1
            ]
            chosen = [profiles[options.profile]] if options.profile in profiles else default
            members = (
                options.members.split(",") if options.members else [name for its in chosen for name in its.members]
            )
            for name in map(str.strip, members):
                if name in competition.members:
                    extras |= competition.members[name].extras()
    except (OutfoldError, argparse.ArgumentError):
        pass  # The run itself says what is wrong.
    return sorted(extras)


if __name__ == "__main__":
    import sys

    print(",".join(needed(sys.argv[1:])))
