"""Time and peak memory of each command, on generated data of growing size.

python benchmarks/scale.py [--only blend|labels|knowledge|commands]
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import Table, csv

from outfold import config

SAMPLE = pd.read_csv(config.find("sample").with_suffix("") / "train.csv")
WORDS = np.array(" ".join(SAMPLE["text"]).split(), object)
QUICK = ("--profile", "quick")  # A GPU's default is `full`, which needs dev.
random = np.random.default_rng(0)


# A child's peak memory starts from its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
spent, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{sys.argv[1]:<64}{spent:8.1f} s{usage.ru_utime + usage.ru_stime:8.1f} s CPU{usage.ru_maxrss / 1024:8.0f} MB")
"""


def measure(label, folder, *command):
    subprocess.run([sys.executable, "-c", MEASURE, label, *command], cwd=folder, check=True)


def outfold(label, folder, *arguments):
    measure(label, folder, sys.executable, "-m", "outfold", *arguments)


def competition(folder, rows, length=24):
    """The sample's four targets, on texts of its words."""
    folder.mkdir()
    table = SAMPLE.sample(rows + rows // 8, replace=True, random_state=0).reset_index(drop=True)
    table["id"] = table.index
    table["text"] += [
        f" {' '.join(words)}" for words in WORDS[random.integers(len(WORDS), size=(len(table), length - 16))]
    ]
    table[:rows].to_csv(folder / "train.csv", index=False)
    table[rows:][["id", "text"]].to_csv(folder / "test.csv", index=False)
    (folder / "c.toml").write_text('extends = "hahackathon"\nname = "c"\nfiles = { train = "train.csv", dev = "" }')
    return table.drop(columns="text")


def store_members(folder, tables):
    """Each table of predictions for the training and then the test rows, as a teammate's files. Returns their names."""
    folds, names = pd.read_csv(folder / "folds/c.csv")["fold"], []
    (folder / "oof/c").mkdir(parents=True)
    for table in tables:
        names.append(f"m{len(names)}")
        said = table.round(8).assign(id=table.index)
        for part, values in (("oof", said[: len(folds)].assign(fold=folds)), ("test", said[len(folds) :])):
            csv.write_csv(Table.from_pandas(values, preserve_index=False), folder / f"oof/c/{names[-1]}.{part}.csv")
    return ",".join(names)


def blend(scratch):
    for rows in (8000, 80_000, 800_000):
        folder = scratch / f"blend{rows}"
        truth = competition(folder, rows).drop(columns="id").add_prefix("pred_")
        outfold(f"folds, {rows:,} rows", folder, "folds", "c.toml")
        noisy = (truth.fillna(0.5) + random.normal(0, 0.6, truth.shape) for _ in range(10))
        members = store_members(folder, (said.clip(0.01, truth.max() - 0.01, axis=1) for said in noisy))
        outfold(f"blend, submit and report: 10 members, {rows:,} rows", folder, "run", "c.toml", "--members", members)


def labels(scratch, rows=20_000, count=100):
    """Three members' predictions of many labels, as one label set and as a target for each."""
    names = [f"l{place}" for place in range(count)]
    signal = random.normal(-2, 1, (rows + rows // 8, count))
    truth = pd.DataFrame((signal + random.normal(0, 0.5, signal.shape) > 0).astype(int), columns=names)
    one_set = f'[targets.y]\nkind = "multilabel"\ncolumns = {names}\nmetric = '
    forms = {
        "a set, macro_f1": (one_set + '"macro_f1"', "pred_y_"),
        "a set, jaccard": (one_set + '"jaccard"', "pred_y_"),
        "a set, mean_auc": (one_set + '"mean_auc"', "pred_y_"),
        "binary targets, f1": (
            "".join(f'[targets.{name}]\nkind = "binary"\nmetric = "f1"\n' for name in names),
            "pred_",
        ),
    }
    for place, (form, (targets, prefix)) in enumerate(forms.items()):
        folder = scratch / f"labels{place}"
        competition(folder, rows)
        pd.read_csv(folder / "train.csv")[["id", "text"]].join(truth).to_csv(folder / "train.csv", index=False)
        (folder / "c.toml").write_text(
            f'name = "c"\ntext = "text"\n[files]\ntrain = "train.csv"\ntest = "test.csv"\n{targets}'
        )
        outfold(f"folds, {count} labels", folder, "folds", "c.toml")
        chances = (1 / (1 + np.exp(-3 * random.normal(signal, 0.5))) for _ in range(3))
        members = store_members(folder, (pd.DataFrame(own, columns=names).add_prefix(prefix) for own in chances))
        outfold(f"blend, submit and report: {count} labels as {form}", folder, "run", "c.toml", "--members", members)


def knowledge(scratch):
    words = sorted({word.lower() for word in WORDS if word.isalpha()})
    script = (
        "import sys, pathlib, transformers; from outfold.papers.kkt.knowledge import Knowledge;"
        "Knowledge(pathlib.Path(sys.argv[1]), sys.argv[1], transformers.AutoTokenizer.from_pretrained("
        "'albert/albert-base-v2'), 1.0, pathlib.Path())"
    )
    for millions in (1, 4):
        with gzip.open(scratch / f"{millions}.csv.gz", "wt", compresslevel=1) as file:
            for _ in range(10 * millions):
                # A fifth of the rows are English.
                file.writelines(
                    f"/a/x\t/r/RelatedTo\t/c/{'fr' if i % 5 else 'en'}/{words[a]}\t/c/en/{words[b]}\t"
                    f'{{"weight": {1 + i % 3}}}\n'
                    for i, (a, b) in enumerate(random.integers(len(words), size=(100_000, 2)).tolist())
                )
        measure(
            f"index a ConceptNet dump of {millions} million rows",
            scratch,
            sys.executable,
            "-c",
            script,
            f"{millions}.csv.gz",
        )


def commands(scratch):
    outfold("--help", scratch, "--help")
    study = (
        "import outfold; s = outfold.load('c.toml'); s.frame, s.leaderboard(), s.worst(), s.compare('blend', 'tfidf')"
    )
    for rows, length in ((8000, 24), (80_000, 24), (8000, 240)):
        folder, size, only = scratch / f"{rows}-{length}", f"{rows:,} rows of {length} words", ("--members", "tfidf")
        competition(folder, rows, length)
        outfold(f"init, {size}", folder, "init", "train.csv", "test.csv")
        outfold(f"audit, {size}", folder, "audit", "c.toml", *QUICK)
        outfold(f"run with linear, {size}", folder, "run", "c.toml", *only)
        measure(
            f"run.sh with nothing left to do, {size}",
            folder,
            "bash",
            Path(__file__).parents[1].absolute() / "run.sh",
            "c.toml",
            *only,
        )
        outfold(f"predict, {size}", folder, "predict", "c.toml", "test.csv", "--output", "out.csv", *only)
        measure(f"Python API, {size}", folder, sys.executable, "-c", study)


parts = {part.__name__: part for part in (blend, labels, knowledge, commands)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--only", choices=parts)
only = parser.parse_args().only
for name in [only] if only else parts:
    with tempfile.TemporaryDirectory() as scratch:
        parts[name](Path(scratch))
