"""The KKT paper's ALBERT-base rows of Tables 4 and 6, and with --figures its Figures 2 to 4.

python benchmarks/kkt_paper.py --input input --seeds 5 --workers 6
"""

import argparse
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tomlkit
from matplotlib.figure import Figure
from scipy.stats import bootstrap

from outfold import console
from outfold.data.text import Text
from outfold.runs.results import Results
from outfold.runs.workspace import Workspace
from outfold.workflows import pipeline

KEY_TURNS = 6


class Run(NamedTuple):
    variant: str
    key_turns: int = KEY_TURNS
    facts: int = 30
    seed: int = 0


PUBLISHED = {"baseline": 67.4, "knowledge": 67.9, "kkt": 69.3}  # Dev accuracy.
VARIANTS = [*PUBLISHED, "duma", "key_turns"]
FIGURES = {
    "Figure 2: with and without knowledge": {
        "KKT": [Run("kkt", turns) for turns in (2, 6, 10)],
        "KT": [Run("key_turns", turns) for turns in (2, 6, 10)],
    },
    "Figure 3: number of facts": {
        f"{facts} facts": [Run("kkt", turns, facts) for turns in (2, 6, 10)] for facts in (30, 60)
    },
    "Figure 4: key turns as the only context": {
        "key turns only": [Run("key_context", turns) for turns in (2, 6, 10, 14)]
    },
}


def train(options: argparse.Namespace, run: Run) -> np.ndarray:
    """Which dev questions it gets right. Each run is a competition of its own, so that several can go at once."""
    name = f"dream-{run.variant}-k{run.key_turns}-p{run.facts}-seed{run.seed}"
    member = {"like": "albert-base-kkt", "variant": run.variant, "key_turns": run.key_turns, "facts": run.facts}
    member |= {"seeds": [run.seed], **tomlkit.parse("\n".join(options.set)).unwrap()}
    profile = {"members": ["one"], "protocol": "dev"}
    toml = options.workdir / "models" / f"{name}.toml"
    toml.parent.mkdir(parents=True, exist_ok=True)
    tables = {"extends": "dream", "name": name, "members": {"one": member}, "profiles": {"one": profile}}
    toml.write_text(tomlkit.dumps(tables))
    pipeline.run([str(toml)], pipeline.Options("one", input=options.input, workdir=options.workdir), ["train"])
    space = Workspace(toml, options.workdir, options.input)
    chances = Results(space, space.select("one")).read("one").predictions["oof"]["answer"]
    right = chances.argmax(1) == space.data.splits["dev"].labels["answer"]
    print(f"{name}: dev {100 * right.mean():.2f}", flush=True)
    return right


def paired_interval(gains: np.ndarray, dialogues: np.ndarray) -> str:
    """The mean of each question's gain, with an interval from resampling whole dialogues."""
    dialogues = np.unique(dialogues, return_inverse=True)[1]
    totals, sizes = np.bincount(dialogues, gains), np.bincount(dialogues)
    drawn = bootstrap(
        (totals, sizes),
        lambda totals, sizes, axis: 100 * totals.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    )
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(100 * gains.mean(), *drawn.confidence_interval)


def show_table(right: dict[Run, np.ndarray], options: argparse.Namespace) -> None:
    dev = Workspace("dream", options.workdir, options.input).data.splits["dev"]
    by_seed = {  # (seeds, questions)
        variant: np.array([right[Run(variant, seed=seed)] for seed in range(options.seeds)])
        for variant in options.variants
    }
    rows = [
        (
            variant,
            ", ".join(f"{100 * score:.1f}" for score in answers.mean(1)),
            f"{100 * answers.mean():.1f}",
            str(PUBLISHED.get(variant, "")),
        )
        for variant, answers in by_seed.items()
    ]
    console.table("Dev accuracy", ("variant", "by seed", "mean", "the paper"), rows)
    show_changes({variant: answers.mean(0) for variant, answers in by_seed.items()}, dev.texts)


def show_changes(right: dict[str, np.ndarray], texts: Sequence[Text]) -> None:
    """Each variant against each one before it. In a short dialogue all turns are key turns, so it stands apart."""
    dialogues = np.array([text.parts[0] for text in texts])
    is_long = np.array([len(text.turns) > KEY_TURNS for text in texts])
    slices = {"all questions": slice(None), f"up to {KEY_TURNS} turns": ~is_long, "longer dialogues": is_long}
    rows = [
        (new, old, *(paired_interval((right[new] - right[old])[own], dialogues[own]) for own in slices.values()))
        for old, new in combinations(right, 2)
    ]
    console.table("Changes in dev accuracy", ("variant", "against", *slices), rows)


def draw_figures(right: dict[Run, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 3, sharey=True), FIGURES.items(), strict=True):
        for label, line in lines.items():
            axes.plot([run.key_turns for run in line], [100 * right[run].mean() for run in line], "o-", label=label)
        axes.axhline(100 * right[Run("baseline")].mean(), color="grey", linestyle=":", label="baseline")
        axes.set(title=title, xlabel="key turns", ylabel="dev accuracy")
        axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--input", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path())
    parser.add_argument("--seeds", type=int, default=3, help="for each row of the table")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(PUBLISHED), help="the table's rows")
    parser.add_argument("--workers", type=int, default=1, help="runs at once; one does not fill a large GPU")
    parser.add_argument("--figures", type=Path, help="a PNG file to draw the figures in, from one seed")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of all runs, as TOML"
    )
    options = parser.parse_args()
    options.variants = list(dict.fromkeys(["baseline", *options.variants]))  # The others are set against it.
    runs = [Run(variant, seed=seed) for seed in range(options.seeds) for variant in options.variants]
    if options.figures:
        runs += [run for lines in FIGURES.values() for line in lines.values() for run in line]
    runs = list(dict.fromkeys(runs))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        right = dict(zip(runs, pool.map(partial(train, options), runs), strict=True))
    show_table(right, options)
    if options.figures:
        draw_figures(right, options.figures)


if __name__ == "__main__":
    main()
