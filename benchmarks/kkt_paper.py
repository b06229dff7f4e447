"""The KKT paper's ALBERT-base rows of Tables 4 and 6 (3 seeds), and its Figures 2 to 4 (1 seed).

python benchmarks/kkt_paper.py --input DATA
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from outfold import console
from outfold.data.dataset import parse_labels, read_file
from outfold.runs import store
from outfold.runs.workspace import Workspace
from outfold.tasks import metrics
from outfold.workflows import pipeline

ROWS = {"ALBERT-base": "baseline", "with KKT": "kkt", "without key turns": "knowledge"}
SEEDS, TURNS, ONLY_TURNS, FACTS = (0, 1, 2), (2, 6, 10), (2, 6, 10, 14), (30, 60)


def accuracy(options, run):
    """Dev and test accuracy of one (variant, k, p, seed). Test is NaN unless the test file has answers."""
    variant, k, p, seed = run
    name = f"{options.competition}-{variant}-k{k}-p{p}-seed{seed}"
    toml = options.workdir / "models" / f"{name}.toml"
    toml.parent.mkdir(parents=True, exist_ok=True)
    paper = Workspace("dream").competition.members["albert-base-kkt"].model_dump(exclude_unset=True)
    settings = paper | {"variant": variant, "key_turns": k, "facts": p, "seeds": [seed], "knowledge": options.knowledge}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    head = (
        f'extends = "{options.competition}"\nname = "{name}"\nprofiles.one = {{ members = ["one"], protocol = "dev" }}'
    )
    toml.write_text(f"{head}\n[members.one]\n{lines}")
    pipeline.run([str(toml)], pipeline.Options("one", input=options.input, workdir=options.workdir), ["train"])
    space = Workspace(toml, options.workdir, options.input)
    said = store.read(space, space.select("one"), "one").predictions
    test, target = (
        read_file(space.competition, space.folder / space.competition.files.test),
        space.data.targets["answer"],
    )
    gold = parse_labels(test, space.data.targets)["answer"] if "answer" in test else np.full(len(test), np.nan)
    truths = {"dev": space.data.splits["dev"].labels["answer"], "test": gold}
    scores = [100 * metrics.score(target, truth, said[part]["answer"].argmax(1)) for part, truth in truths.items()]
    print(f"{name}: dev {scores[0]:.2f}", flush=True)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--competition", default="dream")
    parser.add_argument("--knowledge", default="conceptnet", help="facts.tsv, for sample-dream")
    parser.add_argument("--input", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path())
    parser.add_argument("--workers", type=int, default=1, help="runs at once; one does not fill a large GPU")
    parser.add_argument("--output", type=Path, default=Path("kkt-figures.png"))
    options = parser.parse_args()
    figures = {
        "Figure 2: with and without knowledge": {
            label: [(variant, k, 30, 0) for k in TURNS] for label, variant in (("KKT", "kkt"), ("KT", "key_turns"))
        },
        "Figure 3: number of facts": {f"{p} facts": [("kkt", k, p, 0) for k in TURNS] for p in FACTS},
        "Figure 4: key turns as the only context": {"key turns only": [("key_context", k, 30, 0) for k in ONLY_TURNS]},
    }
    runs = [(variant, 6, 30, seed) for seed in SEEDS for variant in ROWS.values()]
    runs = list(dict.fromkeys(runs + [run for lines in figures.values() for line in lines.values() for run in line]))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        scores = dict(zip(runs, pool.map(partial(accuracy, options), runs), strict=True))

    by_seed = {row: np.array([scores[variant, 6, 30, seed] for seed in SEEDS]) for row, variant in ROWS.items()}
    table = [(row, its[:, 0].round(1), *(f"{mean:.1f}" for mean in its.mean(0))) for row, its in by_seed.items()]
    console.table("Tables 4 and 6", ("", "dev by seed", "dev", "test"), table)
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 3, sharey=True), figures.items(), strict=True):
        for label, line in lines.items():
            axes.plot([run[1] for run in line], [scores[run][0] for run in line], "o-", label=label)
        axes.axhline(by_seed["ALBERT-base"][:, 0].mean(), color="grey", linestyle=":", label="baseline, 3 seeds")
        axes.set(title=title, xlabel="key turns", ylabel="dev accuracy")
        axes.legend()
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()
