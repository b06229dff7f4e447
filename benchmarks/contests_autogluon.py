"""AutoGluon's side of contests.py. It runs in an environment of its own: pip install autogluon.multimodal"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

folder, label, metric, backbone, seconds, output, *texts = sys.argv[1:]
train, test = (pd.read_csv(Path(folder, name)) for name in ("train.csv", "test.csv"))
with tempfile.TemporaryDirectory() as scratch:
    metric = {"pearson": "pearsonr"}.get(metric, metric)
    predictor = MultiModalPredictor(label, problem_type="regression", eval_metric=metric, path=f"{scratch}/model")
    predictor.fit(
        train[[*texts, label]],
        column_types=dict.fromkeys(texts, "text"),
        hyperparameters={"model.names": ["hf_text"], "model.hf_text.checkpoint_name": backbone},
        time_limit=float(seconds),
    )
    predictor.predict(test[texts]).rename(label).to_csv(output, index=False)
