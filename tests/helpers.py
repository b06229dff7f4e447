"""Small competitions and checkpoints for the tests."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from outfold import cli, config
from outfold.config import loading
from outfold.data.text import words
from outfold.ensemble.scorer import Scorer

GOOD, BAD = ["great", "lovely", "fine", "superb"], ["awful", "dull", "poor", "boring"]
FILLER = [f"w{i}" for i in range(40)]
SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}
RELATIVE = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
RELATIVE |= {
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "type_vocab_size": 0,
    "pooler_hidden_size": 32,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 8}
NLI = {"id2label": {0: "neutral", 1: "contradiction", 2: "entailment"}}
ARCHITECTURES = {
    "bert": ("bert", {}),
    "roberta": ("roberta", {"type_vocab_size": 1}),
    "xlm-roberta": ("xlm-roberta", {"type_vocab_size": 1}),
    "albert": ("albert", {"embedding_size": 16}),
    "deberta-v3": ("deberta-v2", RELATIVE),
    "deberta-v2": ("deberta-v2", RELATIVE | {"conv_kernel_size": 3}),
    "modernbert": (
        "modernbert",
        {"local_attention": 8, "cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3},
    ),
    "electra": ("electra", {"embedding_size": 16}),
    "xlnet": ("xlnet", None),
    "distilbert": ("distilbert", {"hidden_dim": 48}),
    "mpnet": ("mpnet", {"pad_token_id": 1}),
    "xlm": ("xlm", {}),  # Its layers are spread over four lists, so it runs only as a whole.
    "bert-decoder": ("bert", {"is_decoder": True}),
    "gpt2": ("gpt2", {}),
    "llama": ("llama", DECODER),
    "qwen2": ("qwen2", DECODER),
    "qwen3": ("qwen3", DECODER),
    "gemma2": ("gemma2", DECODER | {"sliding_window": 4}),
    "gemma3": ("gemma3_text", DECODER | {"sliding_window": 4, "sliding_window_pattern": 2}),
    "nli": ("deberta-v2", RELATIVE | NLI),
    "nli-roberta": ("roberta", {"type_vocab_size": 1} | NLI),
    "nli-bert": ("bert", NLI),
    "nli-albert": ("albert", {"embedding_size": 16} | NLI),
}


def make_checkpoint(kind, folder):
    import torch
    import transformers

    dream = config.find("sample-dream").with_suffix("")
    known = words((dream / "train.json").read_text() + (dream / "facts.tsv").read_text())
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*GOOD, *BAD, *FILLER, *known, *".,:?!"})]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(vocabulary)}).save_pretrained(folder)
    model_type, extra = ARCHITECTURES[kind]
    sizes = {"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48}
    if extra is not None:
        sizes = SIZES | extra | {"max_position_embeddings": 128}
    sizes = {"vocab_size": len(vocabulary), "pad_token_id": 0, "initializer_range": 0.2} | sizes
    settings = transformers.AutoConfig.for_model(model_type, **sizes)
    torch.manual_seed(0)
    auto = transformers.AutoModelForSequenceClassification if "nli" in kind else transformers.AutoModel
    model = auto.from_config(settings)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # They start at 0, which would hide a bias that is left out.
            torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(folder)


def reviews(count, seed=0, prefix="r"):
    """Texts whose words give away their labels, apart from some noise."""
    random, rows = np.random.default_rng(seed), []
    for i in range(count):
        good = random.integers(4)
        text = [
            *random.choice(GOOD, good),
            *random.choice(BAD, 3 - good),
            *random.choice(FILLER, random.integers(3, 9)),
        ]
        liked = int(good + random.normal(0, 0.4) > 1.5)
        stars = round(float(np.clip(1 + good + random.normal(0, 0.3), 0, 5)), 2) if i % 5 else None
        mood = ["sad", "flat", "flat", "glad"][good]
        rows.append((f"{prefix}{i:03}", " ".join(random.permutation(text)), liked, stars, mood))
    return pd.DataFrame(rows, columns=["id", "text", "liked", "stars", "mood"])


HEAD = """
name = "toy"
id = "id"
text = "text"
zip = true
[files]
train = "train.csv"
dev = "dev.csv"
test = "test.csv"
[folds]
count = 3
[targets.liked]
kind = "binary"
metric = "f1"
[targets.stars]
kind = "regression"
metric = "rmse"
range = [0, 5]
[targets.mood]
kind = "multiclass"
metric = "accuracy"
"""
LINEAR = '[members.tfidf]\nmodel = "linear"\nchar_ngrams = 0\n'


def member(name, **settings):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(its)}" for key, its in value.items()) + "}"
        return json.dumps(value, default=str)

    return f"[members.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())


@dataclass
class Result:
    code: int
    out: str
    err: str


class Project:
    """A competition in a folder, driven through the command line as a user would."""

    def __init__(self, root, capfd):
        self.root, self.capfd, self.toml, self.name = root, capfd, root / "toy.toml", "toy"
        self.save("train.csv", reviews(90))
        self.save("dev.csv", reviews(24, 1, "d"))
        self.save("test.csv", reviews(20, 2, "t")[["id", "text"]])
        self.configure(LINEAR)

    def configure(self, members, head=HEAD):
        self.toml.write_text(head + members)

    def use_dream(self, members):
        shutil.copytree(config.find("sample-dream").with_suffix(""), self.root, dirs_exist_ok=True)
        head = (config.find("sample-dream")).read_text().partition("[members")[0]
        self.configure(members, head.replace("sample-dream", "toy").replace("count = 3", "count = 2"))

    def save(self, name, table):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(self.root / name, index=False)

    def table(self, name):
        return pd.read_csv(self.root / name, dtype={"id": str}, keep_default_na=False, na_values=[""])

    def edit(self, name, row, column, value):
        table = self.table(name).astype({column: object})
        table.loc[row, column] = value
        self.save(name, table)

    def oof(self, name, part="oof"):
        return self.table(f"oof/toy/{name}.{part}.csv").set_index("id").sort_index()

    def summary(self, profile="quick"):
        return json.loads((self.root / f"submissions/toy-{profile}.json").read_text())

    def jobs(self):
        return {path.parent: path.stat().st_mtime_ns for path in self.root.glob("models/toy/*/fold*/job.json")}

    def call(self, *arguments):
        self.capfd.readouterr()
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            return Result(stop.code, *self.capfd.readouterr())

    def run(self, command="run", *arguments, code=0):
        result = self.call(command, self.toml, *arguments, "--workdir", self.root)
        assert result.code == code, result.err
        return result

    def refusal(self, command="folds", *arguments):
        """The message for bad input."""
        return self.run(command, *arguments, code=2).err

    def start(self, command="run", *arguments, **options):
        line = [sys.executable, "-m", "outfold", command, self.toml, "--workdir", self.root, *arguments]
        return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def make_task(kind, metric, classes=0, **keys):
    """A target called y, on a column called text."""
    keys = {"kind": kind, "metric": metric, "classes": list(range(classes))} | keys
    return loading.make_task("y", keys, "text", Path("toy.toml"))


def scorer_of(task, truth, texts=""):
    return Scorer(task, truth, pd.DataFrame({"text": texts}, range(len(truth))), np.arange(len(truth)))


def predictions(table):
    return table.filter(like="pred_").to_numpy()
