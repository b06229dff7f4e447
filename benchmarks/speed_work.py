"""The pieces of work that speed.py times, each in a process of its own.

python benchmarks/speed_work.py WORK FOLDER

FOLDER holds the data and the TOML files that speed.py wrote. A piece leaves its results in FOLDER/WORK.json. Libraries
are imported inside each piece, so that a side pays for its own imports and no others.
"""

import json
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd


def fit_one_fold(folder, member, rows=None):
    """A member fitted on the rows outside fold 0, and the seconds of tokenizing and fitting alone."""
    from outfold.members.base import Training
    from outfold.runs.model_factory import make_factory
    from outfold.runs.workspace import Workspace

    space = Workspace(folder / "text.toml", folder, folder)
    model, train = make_factory(space, member).model(space.cache), space.data.train
    chosen = np.flatnonzero(space.folds != 0)[:rows]
    model.check()
    started = time.perf_counter()
    labels = {"is_humor": train.labels["is_humor"][chosen].astype(float)}
    model.fit(model.prepare([train.texts[row] for row in chosen]), labels, Training(1))
    return model, space.data.splits["test"].texts, time.perf_counter() - started


def whole(folder):
    model, test, _ = fit_one_fold(folder, "whole")
    return {"probabilities": model.predict(model.prepare(test))["is_humor"].tolist()}


def simple(folder, rows):
    import simpletransformers.classification  # noqa: F401  Its import takes seconds that must not be scaled by rows.

    return {"training": fit_one_fold(folder, "simple", int(rows))[2]}


def trainer(folder):
    """transformers' Trainer with the precision that outfold uses here, length grouping and fused AdamW."""
    import torch
    import transformers

    from outfold.backbones.hub import locate

    settings = tomllib.loads((folder / "text.toml").read_text())["members"]["whole"]
    precision = json.loads((folder / "hardware.json").read_text())["precision"]
    train, test = (pd.read_csv(folder / f"hahackathon/{name}.csv") for name in ("train", "test"))
    folds = pd.read_csv(folder / "folds/hahackathon.csv")
    train = train[train["id"].isin(folds["id"][folds["fold"] != 0])]
    checkpoint = locate(settings["backbone"], folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    transformers.set_seed(1)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        num_train_epochs=settings["epochs"],
        per_device_train_batch_size=32,
        per_device_eval_batch_size=512 if torch.cuda.is_available() else 32,
        learning_rate=4e-5,
        warmup_steps=0.06,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        bf16=precision == "bfloat16",
        fp16=precision == "float16",
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )

    def examples(table):
        encoded = tokenizer(list(table["text"]), truncation=True, max_length=256)["input_ids"]
        return [{"input_ids": ids} for ids in encoded]

    started = time.perf_counter()
    labelled = [row | {"label": label} for row, label in zip(examples(train), train["is_humor"], strict=True)]
    tuned = transformers.Trainer(model, arguments, train_dataset=labelled, processing_class=tokenizer)
    tuned.train()
    trained = time.perf_counter()
    arguments.train_sampling_strategy = "random"  # Grouping would shuffle the rows to predict.
    by_length = test.sort_values("text", key=lambda texts: texts.str.len())
    logits = torch.tensor(tuned.predict(examples(by_length)).predictions).float()
    return {
        "probabilities": pd.Series(logits.softmax(1)[:, 1].numpy(), by_length.index).sort_index().tolist(),
        "training": trained - started,
        "predicting": time.perf_counter() - trained,
    }


def kkt(folder, data, questions):
    """The peer is the same network on the library's own ALBERT, padded to 512. Its head alone skips the padding."""
    import torch
    import transformers

    from outfold.members.base import Training
    from outfold.runs.model_factory import make_factory
    from outfold.runs.workspace import Workspace

    space = Workspace(folder / "kkt.toml", folder, data)
    model, train = make_factory(space, "one").model(space.cache), space.data.train
    # Evenly spaced by length, so that a few questions stand for all.
    by_length = np.argsort([len(str(text)) for text in train.texts])
    rows = [part[len(part) // 2] for part in np.array_split(by_length, int(questions))]
    items, build = model.prepare([train.texts[row] for row in rows]), model.build
    answers = model.targets["answer"].as_prediction(train.labels["answer"], train.first_texts)[rows]

    def fit(count=None):
        started = time.perf_counter()
        model.fit(
            items[:count], {"answer": answers[:count]}, Training(1)
        )  # It ends by reading the loss, so a GPU is done.
        return time.perf_counter() - started

    def build_padded():
        network = build()
        network.library = transformers.AutoModel.from_pretrained(model.backbone.folder)

        def forward(batch, _):
            inputs = batch.pad(batch.ids), batch.real.long(), batch.pad(batch.types)
            padded = (torch.nn.functional.pad(part, (0, 512 - batch.width)) for part in inputs)
            return batch.unpad(network.library(*padded).last_hidden_state[:, : batch.width])

        network.stack.forward = forward
        return network

    fit(2)  # To warm up.
    packed = fit()
    model.build = build_padded
    return {"packed": packed, "padded": fit()}


def hardware(folder):
    from outfold.training import device

    return device.hardware().describe()


if __name__ == "__main__":
    name, place, *rest = sys.argv[1:]
    works = {work.__name__: work for work in (whole, simple, trainer, kkt, hardware)}
    Path(place, f"{name}.json").write_text(json.dumps(works[name](Path(place), *rest)))
