"""A small competition for each kind of target, in each form that its labels take."""

from dataclasses import dataclass, field

import pandas as pd
from helpers import BAD, GOOD, member, reviews


def rows(count, seed=0, prefix="r"):
    """Reviews, with every kind of label that their words give away."""
    table = reviews(count, seed, prefix)
    words = table["text"].str.split()
    sets = [[word for word in GOOD[:3] if word in row] for row in words]
    spans = [next(word for word in row if word in GOOD + BAD) for row in words]
    text = [
        "  " + " ".join(word for word in row if word == span or word not in GOOD + BAD) + "\r\n😀"
        for row, span in zip(words, spans, strict=True)
    ]
    starts = [own.index(span) for own, span in zip(text, spans, strict=True)]
    tags = [["B-good" if word in GOOD else "B-bad" if word in BAD else "O" for word in row] for row in words]
    right = table.index % 3
    return table.assign(
        share=table["liked"] * 0.6 + table.index % 3 / 10,
        **{mood: (table["mood"] == mood).astype(int) for mood in ("sad", "flat", "glad")},
        **{word: [int(word in own) for own in sets] for word in GOOD[:3]},
        praise=["|".join(own) for own in sets],
        bits=[str([int(word in own) for word in GOOD[:3]]) for own in sets],
        **{
            "ABC"[place]: [span if own == place else "nothing" for span, own in zip(spans, right, strict=True)]
            for place in range(3)
        },
        answer=["ABC"[place] for place in right],
        passage=text,
        phrase=spans,
        start=starts,
        end=[start + len(span) for start, span in zip(starts, spans, strict=True)],
        tags=[" ".join(row) for row in tags],
        tokens=[str(row) for row in words],
        numbered=[str([["O", "B-good", "B-bad"].index(tag) for tag in row]) for row in tags],
    )


@dataclass
class Example:
    target: str
    keys: dict
    text: str = "text"
    learnable: float | None = None  # A score that the linear member passes.
    sample: dict = field(default_factory=dict)

    @property
    def labels(self):
        return self.keys.get("columns", [self.target])

    @property
    def inputs(self):
        return ["id", self.text, *self.keys.get("options", [])]

    def write(self, project, members, train=None):
        train, test = rows(90) if train is None else train, rows(20, 2, "t")
        project.save("train.csv", train[[*self.inputs, *self.labels]])
        project.save("test.csv", test[self.inputs])
        project.save("gold.csv", test[["id", *self.labels]])
        if self.sample:
            project.save("sample_submission.csv", pd.DataFrame({"id": test["id"][::-1], **self.sample}))
        head = f'name = "toy"\ntext = "{self.text}"\n[files]\ntrain = "train.csv"\ntest = "test.csv"\n'
        target = member(self.target, **self.keys).replace("[members.", "[targets.")
        project.configure(members, f"{head}[folds]\ncount = 3\n{target}")


MOODS, NAMES = ["sad", "flat", "glad"], ["O", "B-good", "B-bad"]
EXAMPLES = {
    "binary": Example("liked", {"kind": "binary", "metric": "f1"}),
    "soft": Example("share", {"kind": "binary", "metric": "auc"}, learnable=0.75),
    "regression": Example("stars", {"kind": "regression", "metric": "pearson"}),
    "multiclass": Example("mood", {"kind": "multiclass", "metric": "accuracy"}),
    "ranked": Example("mood", {"kind": "multiclass", "metric": "map@2"}, learnable=0.7, sample={"Guess": "sad flat"}),
    "choice": Example("answer", {"kind": "choice", "metric": "map@3", "options": list("ABC")}),
    "one_hot": Example("winner", {"kind": "one_hot", "metric": "auc", "columns": MOODS}, learnable=0.65),
    "one_hot decided": Example("winner", {"kind": "one_hot", "metric": "accuracy", "columns": MOODS}),
    "one_hot named": Example(
        "winner", {"kind": "one_hot", "metric": "accuracy", "columns": MOODS}, learnable=0.5, sample={"label": "sad"}
    ),
    "set columns": Example("set", {"kind": "multilabel", "metric": "macro_f1", "columns": GOOD[:3]}, learnable=0.75),
    "set chances": Example("set", {"kind": "multilabel", "metric": "mean_auc", "columns": GOOD[:3]}),
    "set names": Example("praise", {"kind": "multilabel", "metric": "jaccard"}, learnable=0.75),
    "set bits": Example("bits", {"kind": "multilabel", "metric": "micro_f1"}),
    "substring": Example("phrase", {"kind": "span", "metric": "word_jaccard"}, "passage", 0.7, {"phrase": ""}),
    "offsets": Example("span", {"kind": "span", "metric": "word_jaccard", "columns": ["start", "end"]}, "passage"),
    "tags": Example("tags", {"kind": "tags", "metric": "entity_f1"}, learnable=0.9),
    "numbered tags": Example("numbered", {"kind": "tags", "metric": "entity_f1", "names": NAMES}, "tokens", 0.9),
}
