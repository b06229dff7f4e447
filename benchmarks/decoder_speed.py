"""The decoder member beside peft under a tuned Trainer, on SmolLM2-135M-Instruct. Run it on an idle machine.

python benchmarks/decoder_speed.py --input DATA               about 13 minutes on two cores with bf16
python benchmarks/decoder_speed.py --random --rows 8000       random weights and texts: no network, and no scores

Both sides get the same tokens, adapters, first head, batch size, rate and precision, and each has a process of its
own. A time covers tokenizing, training, and predicting the held-out fold and the dev rows, but not loading the model.
The peer trains one fold, and its time for five is five times that. Scores are those of fold 0's model on the dev rows.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from peft import LoraConfig, get_peft_model
from sklearn.metrics import f1_score, roc_auc_score
from tokenizers import Tokenizer, models, pre_tokenizers

from outfold import console
from outfold.backbones.hub import locate
from outfold.data.text import Text
from outfold.members.base import Context, Training
from outfold.members.decoder import Decoder, DecoderSettings
from outfold.tasks.binary import Binary
from outfold.training.device import hardware

BACKBONE, FOLDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 5
SHAPE = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
SHAPE |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
PROMPT = "Is this text meant to be a joke? Answer Yes or No.\n\n{text}"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
source = parser.add_mutually_exclusive_group(required=True)
source.add_argument("--input", type=Path, help="the folder that holds hahackathon/")
source.add_argument("--random", action="store_true")
parser.add_argument("--rows", type=int, default=1500, help="of the training file, for all folds together")
parser.add_argument("--scored", type=int, default=500, help="dev rows to predict and score")
parser.add_argument("--layers", type=int, nargs=2, default=[14, 22], help="for the run over five folds")
parser.add_argument("--epochs", type=float, default=2, help="for that run; the others have one")
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--bare", action="store_true", help="the text alone, so that there is no opening to share")
parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
parser.add_argument("--json", type=Path, help="also write the table to this file")
options = parser.parse_args()


class Result(NamedTuple):
    seconds: float
    gigabytes: float
    scores: np.ndarray  # Probabilities for the dev rows.


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if options.cpu_time else time.perf_counter()


def peak_gigabytes():
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def make_decoder(checkpoint, cache, layers=None):
    prompt = {"prompt": "{text}", "chat": False} if options.bare else {"prompt": PROMPT}
    epochs = options.epochs if layers else 1
    settings = DecoderSettings(
        model="decoder", backbone=BACKBONE, layers=layers, epochs=epochs, batch_size=options.batch_size, **prompt
    )
    task = Binary(metric="f1", classes=["0", "1"]).placed("y", "text", Path())
    return Decoder(settings, Context({"y": task}, {"backbone": checkpoint}, {"backbone": "benchmark"}, cache))


def run_outfold(checkpoint, scratch, texts, labels, layers, folds):
    """`texts` are the training rows, which have `labels`, and then the dev rows."""
    preparer = make_decoder(checkpoint, scratch, layers)
    preparer.check()
    started, scores = now(), []
    items = preparer.prepare(texts)
    for fold in range(folds):
        trained, predicted = split(fold, len(labels), len(texts))
        model = make_decoder(checkpoint, scratch, layers)
        model.fit([items[row] for row in trained], {"y": labels[trained]}, Training(fold))
        scores.append(model.predict([items[row] for row in predicted])["y"][-options.scored :])
    return Result(now() - started, peak_gigabytes(), scores[0])


def run_peer(checkpoint, scratch, texts, labels):
    """16-bit weights, length grouping, fused AdamW, no checkpointing, and predictions in order of length."""
    ours, dtype = make_decoder(checkpoint, scratch), hardware().dtype
    settings, tokenizer = ours.settings, transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, dtype=dtype, use_cache=False)
    model.config.pad_token_id = tokenizer.pad_token_id
    model.score.weight.data = model.get_input_embeddings().weight.data[ours._answer_tokens()["y"]]
    adapters = LoraConfig(
        task_type="SEQ_CLS", r=settings.lora, lora_alpha=2 * settings.lora, target_modules="all-linear"
    )
    model = get_peft_model(model, adapters)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    arguments = transformers.TrainingArguments(
        scratch / "trainer",
        num_train_epochs=settings.epochs,
        per_device_train_batch_size=settings.batch_size,
        per_device_eval_batch_size=256 if torch.cuda.is_available() else 32,
        learning_rate=settings.lr,
        warmup_steps=settings.warmup,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    started = now()
    ids = [item.ids.tolist() for item in ours._prompts(texts, with_opening=True)]
    trained, predicted = split(0, len(labels), len(texts))
    examples = [{"input_ids": ids[row], "label": int(labels[row])} for row in trained]
    trainer = transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
    trainer.train()
    arguments.train_sampling_strategy = "random"  # Or it would shuffle the rows to predict.
    order = np.argsort([len(ids[row]) for row in predicted])
    logits = trainer.predict([{"input_ids": ids[row]} for row in predicted[order]]).predictions[np.argsort(order)]
    scores = torch.tensor(logits).float().softmax(1)[-options.scored :, 1].numpy()
    return Result(now() - started, peak_gigabytes(), scores)


def split(fold, labelled, total):
    """The rows that a fold trains on, and those that it predicts."""
    rows = np.arange(total)
    is_trained = (rows < labelled) & (rows % FOLDS != fold)
    return rows[is_trained], rows[~is_trained]


def real_inputs():
    train = pd.read_csv(options.input / "hahackathon/train.csv").sample(options.rows, random_state=0)
    table = pd.concat(
        [train, pd.read_csv(options.input / "hahackathon/dev.csv").sample(options.scored, random_state=0)]
    )
    return locate(BACKBONE, Path()), table["text"].tolist(), table["is_humor"].to_numpy(float)


def random_inputs(folder):
    """A model of SmolLM2-135M's shape, with an opening as long as its chat format's and texts as long as jokes."""
    words = ["<unk>", "<pad>", "No", "Yes", *(f"w{number}" for number in range(1000))]
    splitter = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    chat = "w0 " * 24 + "{{ messages[0].content }}" + " w1" * 6
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, unk_token="<unk>", pad_token="<pad>", chat_template=chat
    ).save_pretrained(folder)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE)).bfloat16().save_pretrained(folder)
    random, count = np.random.default_rng(0), options.rows + options.scored
    texts = [" ".join(random.choice(words[4:], length)) for length in random.integers(10, 50, count)]
    return folder, texts, random.integers(2, size=count).astype(float)


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(scratch):
    checkpoint, texts, labels = alone(random_inputs, scratch / "random") if options.random else real_inputs()
    inputs, truth = (
        (checkpoint, scratch, [Text((text,)) for text in texts], labels[: options.rows]),
        labels[options.rows :],
    )
    peer = alone(run_peer, *inputs)
    whole, cached = alone(run_outfold, *inputs, None, 1), alone(run_outfold, *inputs, options.layers, FOLDS)

    def line(name, result, folds):
        scores = f"F1 {f1_score(truth, result.scores > 0.5):.3f}, AUC {roc_auc_score(truth, result.scores):.3f}"
        figures = f"{result.seconds:.1f}", f"{folds * peer.seconds / result.seconds:.2f}x", f"{result.gigabytes:.2f}"
        return name, str(folds), *figures, "" if options.random else scores

    header = ("side", "folds", "seconds", "speed", "peak GB", "score")
    sides = [("peft and Trainer", peer, 1), ("all layers", whole, 1), (f"layers {options.layers}", cached, FOLDS)]
    lines = [line(*side) for side in sides]
    console.table(f"{hardware()}, {vars(options)}", header, lines)
    if options.json:
        options.json.write_text(json.dumps({"rows": [dict(zip(header, own, strict=True)) for own in lines]}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
