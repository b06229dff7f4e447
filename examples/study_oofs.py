"""What to try next, from the OOFs. After a run: python examples/study_oofs.py [COMPETITION]"""

import sys

import pandas as pd

import outfold

study = outfold.load(sys.argv[1] if sys.argv[1:] else "sample")
print(study.leaderboard(), end="\n\n")

target = study.targets[0]
first_text = study.worst(target).columns[0]
lengths = pd.qcut(study.frame[first_text].str.len(), 4, duplicates="drop")
print("Where is it weak?", study.scores_by(lengths, target), sep="\n", end="\n\n")
print("Which members err alike?", study.correlations(target), sep="\n", end="\n\n")
print("Which does the blend need?", needed := study.without_each(target), sep="\n", end="\n\n")
print(
    "Is the blend really better than that one?", study.compare("blend", needed.index[0], target), sep="\n", end="\n\n"
)
print("Are the worst errors the model's, or the labels'?", study.worst(target, 5), sep="\n")
