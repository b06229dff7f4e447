"""outfold beside its peers, in one run on an idle machine.

python benchmarks/speed.py --input DATA [--rows 1024] [--only text|kkt]

The peers train one fold of one target; their time for 8 folds and 4 targets is scaled from that by rows.
"""

import argparse
import gc
import json
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.metrics import f1_score, roc_auc_score

from outfold import console
from outfold.delivery import inference
from outfold.members.base import Training
from outfold.runs.spec import make_spec
from outfold.runs.workspace import Workspace
from outfold.tasks.metrics import as_prediction
from outfold.training.device import hardware
from outfold.workflows import pipeline

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--input", type=Path, required=True)
parser.add_argument("--rows", type=int, default=8000, help="of HaHackathon's training file")
parser.add_argument("--scored", type=int, default=1000, help="dev rows to predict and score")
parser.add_argument("--simple-rows", type=int, help="fewer rows for simpletransformers, whose speed is the same on all")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--questions", type=int, default=256, help="of DREAM's training file")
parser.add_argument("--only", choices=["text", "kkt"])
options = parser.parse_args()
BACKBONE, CUDA = "FacebookAI/roberta-base", torch.cuda.is_available()
seconds = {}


@contextmanager
def timed(name):
    gc.collect()
    started = time.perf_counter()
    yield
    if CUDA:
        torch.cuda.synchronize()
    seconds[name] = time.perf_counter() - started
    console.note(f"{name}: {seconds[name]:.1f} s")


def workspace(folder, base, members, extra=""):
    lines = [
        f"[members.{name}]\n" + "".join(f"{key} = {json.dumps(its)}\n" for key, its in settings.items())
        for name, settings in members.items()
    ]
    (folder / f"{base}.toml").write_text(f'extends = "{base}"\n{extra}\n' + "".join(lines))
    return Workspace(folder / f"{base}.toml", folder, folder if base == "hahackathon" else options.input)


def fit(space, member, rows, name):
    """Time one member's training on some rows, tokenizing included and loading the checkpoint not."""
    model, train = make_spec(space, member).model(space.cache), space.data.train
    labels = {key: as_prediction(target, train.labels[key][rows]) for key, target in model.targets.items()}
    assert model.backbone.pretrained
    with timed(name):
        model.fit(model.prepare([train.texts[row] for row in rows]), labels, Training(1))
    return model


def tuned_trainer(folder, checkpoint, train, dev):
    """The Trainer with the precision that outfold uses here, length grouping and fused AdamW."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        num_train_epochs=options.epochs,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=512 if CUDA else 32,
        learning_rate=4e-5,
        warmup_steps=0.06,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        bf16=hardware().dtype == torch.bfloat16,
        fp16=hardware().dtype == torch.float16,
        use_cpu=not CUDA,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )

    def examples(table):
        ids = tokenizer(list(table["text"]), truncation=True, max_length=128)["input_ids"]
        return [{"input_ids": its, "label": label} for its, label in zip(ids, table["is_humor"], strict=True)]

    with timed("trainer"):
        trainer = transformers.Trainer(model, arguments, train_dataset=examples(train), processing_class=tokenizer)
        trainer.train()
    with timed("trainer predicts"):
        ordered, arguments.train_sampling_strategy = (
            dev.sort_values("text", key=lambda texts: texts.str.len()),
            "random",
        )
        logits = trainer.predict(examples(ordered)).predictions
    return pd.Series(logits[:, 1] - logits[:, 0], ordered.index).loc[dev.index].to_numpy()


def text_rows(folder):
    train = (
        pd.read_csv(options.input / "hahackathon/train.csv").sample(options.rows, random_state=0).reset_index(drop=True)
    )
    dev = pd.read_csv(options.input / "hahackathon/dev.csv")[: options.scored]
    (folder / "hahackathon").mkdir()
    for name, table in (("train", train), ("test", dev[["id", "text"]])):
        table.to_csv(folder / f"hahackathon/{name}.csv", index=False)
    encoder = {"model": "encoder", "backbone": BACKBONE}
    members = {
        "whole": encoder | {"epochs": options.epochs, "targets": ["is_humor"]},
        "cached": encoder | {"layers": [8, 9], "epochs": 3, "lr": 5e-4},
        "simple": {
            "model": "simpletransformers",
            "backbone": BACKBONE,
            "epochs": options.epochs,
            "targets": ["is_humor"],
        },
    }
    space = workspace(folder, "hahackathon", members, 'files.dev = ""')
    rows, test = np.flatnonzero(space.folds != 0), space.data.splits["test"].texts

    def quality(scores):
        return f"F1 {f1_score(dev['is_humor'], scores > 0):.3f}, AUC {roc_auc_score(dev['is_humor'], scores):.3f}"

    fit(space, "whole", rows[: 256 if CUDA else 8], "warm-up")
    model = fit(space, "whole", rows, "whole")
    ours = quality(model.predict(model.prepare(test))["is_humor"] - 0.5)
    theirs = quality(tuned_trainer(folder, model.backbone.folder, train.iloc[rows], dev))
    del model
    run = pipeline.Options(members=["cached"], input=folder, workdir=folder)
    with timed("cached"):
        pipeline.run([str(space.toml)], run, ["train"])
    cached = quality(
        pd.read_parquet(next(space.models.glob("cached/fold0*/test-*")))
        .set_index("id")
        .loc[dev["id"].astype(str), "pred_is_humor"]
        .to_numpy()
        - 0.5
    )
    pipeline.run([str(space.toml)], run, ["submit"])
    space.cache.rename(folder / "used")  # Or predicting would find its frozen layers done.
    with timed("predict"):
        inference.from_submission(space, None, ["cached"]).write_predictions(
            folder / "hahackathon/test.csv", folder / "out.csv"
        )
    peers = {"tuned Trainer": (seconds["trainer"], theirs)}
    if find_spec("simpletransformers"):
        import simpletransformers.classification  # noqa: F401  Its import takes seconds that are not training.

        some = rows[: options.simple_rows]
        fit(space, "simple", some, "simple")
        peers["simpletransformers"] = (seconds["simple"] * len(rows) / len(some), "not scored")
    targets = train[list(space.data.targets)].notna().mean().sum()
    for peer, (spent, score) in peers.items():
        yield "train all layers, one fold", peer, spent, score, seconds["whole"], ours
        yield "8 folds with cached layers; the peer, one target", peer, 8 * spent, score, seconds["cached"], cached
        yield "the same; the peer, one model a target", peer, 8 * targets * spent, score, seconds["cached"], cached
    yield (
        "predict with 8 fold models",
        "tuned Trainer",
        8 * seconds["trainer predicts"],
        theirs,
        seconds["predict"],
        cached,
    )


def kkt_rows(folder):
    """The peer is the same network on the library's own ALBERT, padded to 512. Its head alone skips the padding."""
    space = workspace(
        folder, "dream", {"one": {"like": "albert-base-kkt", "epochs": 1, "batch_size": 16 if CUDA else 2}}
    )
    model, train = make_spec(space, "one").model(space.cache), space.data.train
    # Evenly spaced by length, so that a few questions stand for all.
    by_length = np.argsort([len(str(text)) for text in train.texts])
    rows = [part[len(part) // 2] for part in np.array_split(by_length, options.questions)]
    items = model.prepare([train.texts[row] for row in rows])
    labels, build = {"answer": as_prediction(model.targets["answer"], train.labels["answer"][rows])}, model.build
    model.fit(items[:2], {"answer": labels["answer"][:2]}, Training(1))
    with timed("kkt"):
        model.fit(items, labels, Training(1))

    def build_padded():
        network = build()
        network.library = transformers.AutoModel.from_pretrained(model.backbone.folder)

        def forward(batch, _):
            ids, types, real = (
                torch.nn.functional.pad(its, (0, 512 - batch.width))
                for its in (batch.pad(batch.ids), batch.pad(batch.types), batch.real)
            )
            return batch.unpad(network.library(ids, real.long(), types).last_hidden_state[:, : batch.width])

        network.stack.forward = forward
        return network

    model.build = build_padded
    with timed("kkt padded"):
        model.fit(items, labels, Training(1))
    yield "train KKT on ALBERT-base", "padded to 512", seconds["kkt padded"], "the same model", seconds["kkt"], ""


with tempfile.TemporaryDirectory() as scratch:
    parts = [part for name, part in (("text", text_rows), ("kkt", kkt_rows)) if options.only in (None, name)]
    results = [row for part in parts for row in part(Path(scratch))]
console.table(
    f"{hardware().describe()}, {vars(options)}",
    ("work", "peer", "its seconds", "its score", "outfold's seconds", "outfold's score", "ratio"),
    [(work, peer, f"{a:.1f}", its, f"{b:.1f}", ours, f"{a / b:.2f}x") for work, peer, a, its, b, ours in results],
)
