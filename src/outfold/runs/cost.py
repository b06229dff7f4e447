"""The seconds, disk and memory that members are expected to need. It counts arithmetic, and opens no weights."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from outfold.config import Member
from outfold.runs.machine import Machine
from outfold.runs.workload import Reading, Workload


class Shape(NamedTuple):
    layers: int
    width: int
    vocabulary: int = 50_000
    slowness: float = 1.0  # Against a plain BERT layer of that width.
    attention: float = 1.0  # The same, for the part that grows with a text's length.


SHAPES = {
    "FacebookAI/roberta-large": Shape(24, 1024),
    "FacebookAI/roberta-base": Shape(12, 768),
    "FacebookAI/xlm-roberta-base": Shape(12, 768, 250_000),
    "cross-encoder/nli-deberta-v3-large": Shape(24, 1024, 128_000, 1.1, 7),
    "cross-encoder/nli-deberta-v3-base": Shape(12, 768, 128_000, 1.0, 12),
    "cross-encoder/nli-deberta-v3-xsmall": Shape(12, 384, 128_000, 1.5, 7),
    "sentence-transformers/all-MiniLM-L6-v2": Shape(6, 384, 30_000),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": Shape(12, 384, 250_000),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Shape(32, 960),
}


class Work(NamedTuple):
    """How far a kind of work falls short of the speed of one large matrix product."""

    on_a_gpu: float  # The share of that speed that it reaches.
    # On a CPU: seconds on one core for the norms and activations that go with one operation of the products. They do
    # not gain from faster products, so they weigh more with bf16 than without.
    between_products: float

    def speed(self, machine: Machine) -> float:
        if machine.is_gpu:
            return machine.flops * self.on_a_gpu
        return 1 / (1 / (_CPU_PRODUCT_SHARE * machine.flops) + self.between_products / machine.cores)


_FROZEN, _TRAINING = Work(0.35, 1.6e-12), Work(0.25, 2.3e-12)
_CPU_PRODUCT_SHARE = 0.87  # A model's products are smaller than the measured one.
_USUAL_CORE = 80e9  # Operations a second. The figures in this file hold for such a core, and for faster ones.
# What is not a matrix product, in seconds on one core.
_STEP_PER_WEIGHT = 3e-9  # The optimizer's step.
_FEWEST_WEIGHTS = 4e6  # With fewer, a step's time goes into calling its many small operations.
_POOLING_PER_STATE = 1e-8  # One number of one token's state, through a one-token layer and back.
_LINEAR_PER_TOKEN = 2.5e-6  # One fit of the linear member.
_SPAN_TREES_PER_ROW = 1e-3  # One fit of the trees on a span's edges.
_SIBLINGS_PER_ROW = 1e-4  # One fit of trees with the features of siblings.
_DECIDING_PER_TOKEN = 1e-4  # All the decisions that blending tries.
_TOKEN_FITS = 6  # Scoring every token costs as much as this many fits.
_GPU_STEP_PER_LAYER = 2.5e-3  # Launching a layer's kernels, which bounds small batches.
_MOST_INT8_GAIN = 1.55  # Of whole frozen layers, however much their products gain.
_READING_WEIGHTS = 10  # On a CPU, a product with few rows takes as long as if it had this many more.
_START = 3.0  # Opening a backbone and tokenizing.
_IN_A_CACHE_NAME = (
    "backbone",
    "text",
    "max_length",
    "keep",
    "clean",
    "lowercase",
    "int8",
    "mlm_steps",
    "share_context",
    "siblings",
)
KAGGLE_BYTES = 20e9  # What a notebook there may keep.


class Cost(NamedTuple):
    seconds: float = 0.0
    disk: float = 0.0  # Bytes.
    memory: float = 0.0  # Bytes at the peak, on the device that trains.
    weights: float = 0.0  # The part of `disk` that is fold models.


def shape_of(backbone: str) -> Shape:
    """From the table, or from the checkpoint's description if that is on disk. Otherwise a base model is assumed."""
    if backbone in SHAPES:
        return SHAPES[backbone]
    from huggingface_hub import try_to_load_from_cache

    try:
        local = Path(backbone, "config.json")
        path = local if local.exists() else Path(str(try_to_load_from_cache(backbone, local.name)))
        about = json.loads(path.read_text(encoding="utf-8"))
        return Shape(about["num_hidden_layers"], about["hidden_size"], about["vocab_size"])
    except (OSError, ValueError, KeyError):
        return Shape(12, 768)


def estimate(
    members: Mapping[str, Member], work: Workload, machine: Machine, left: Mapping[str, float] | None = None
) -> dict[str, Cost]:
    """Each member's cost when they run in this order. A layer cache is charged to the first member that needs it.

    Args:
        left: The share of each member's jobs that is still to do; 1 for those not named. A member that has
            begun has its layer cache already.
    """
    cached: dict[str, set[int]] = defaultdict(lambda: {0})
    costs = {}
    for name, member in members.items():
        share, training = (left or {}).get(name, 1.0), work.for_training(name)
        if not getattr(member, "backbone", None):
            costs[name] = Cost(share * _shallow_seconds(member, training, machine))
            continue
        settings = member.model_dump()
        shape, reading = shape_of(settings["backbone"]), work.reading(settings)
        if "layer" in settings:  # It reads pooled states.
            first = settings["layer"] or shape.layers
            if member.model == "lightgbm":
                jobs = Cost(_START + _shallow_seconds(member, training, machine))
            else:
                jobs = _frozen_jobs(settings, training, shape, machine)
        else:
            first, last = settings.get("layers") or (0, shape.layers)
            jobs = _trained_jobs(settings, last - first, training, shape, machine)
        cache = repr([settings.get(key) for key in _IN_A_CACHE_NAME])
        shared, own = cached[cache], cached[cache + repr([member.extra_data, member.unlabelled])]
        parts = [Cost(share * jobs.seconds, share * jobs.disk, jobs.memory, jobs.disk)]
        if share == 1:
            if shared == {0} and member.mlm_steps:
                parts.append(_pretraining(member.mlm_steps * member.mlm_batch_size, reading, shape, machine))
            for layers, rows in ((shared, work.train_rows + work.other_rows), (own, work.added_rows.get(name, 0))):
                new_layers = first - max(layer for layer in layers if layer <= first)
                parts.append(_caching(rows, new_layers, bool(settings.get("int8")), reading, shape, machine))
        shared.add(first)
        own.add(first)
        costs[name] = total(parts)
    return costs


def other_seconds(work: Workload, machine: Machine) -> float:
    """Importing the libraries, blending and the report. Tuning a decision on every token takes longer, up to a cap."""
    tokens = work.train_tokens if work.unit == "token" else 0
    return (15 + min(60, _DECIDING_PER_TOKEN * tokens)) * _plain_slowness(machine)


def total(costs: Iterable[Cost]) -> Cost:
    seconds, disk, memory, weights = zip(Cost(), *costs, strict=True)
    return Cost(sum(seconds), sum(disk), max(memory), sum(weights))


def _product_slowness(machine: Machine) -> float:
    return max(1.0, _USUAL_CORE * machine.cores / machine.flops)


def _plain_slowness(machine: Machine) -> float:
    """A core whose products take four times as long as usual takes about twice as long for all else."""
    return _product_slowness(machine) ** 0.5


def _layer_flops(shape: Shape, length: float, machine: Machine) -> float:
    """One token through one layer: its products with the weights, and its attention to the others."""
    with_weights, attending = 24 * shape.width**2, 8 * length * shape.width
    narrow = max(1.0, (768 / shape.width) ** 0.5)  # Small matrices are further from the peak speed.
    products = with_weights + attending
    overhead = (with_weights * shape.slowness + attending * shape.attention) * narrow - products
    # Slow products hide the overhead. Where they take four times as long, about an eighth of it shows.
    return products + overhead / _product_slowness(machine) ** 1.5


def _pretraining(rows: int, reading: Reading, shape: Shape, machine: Machine) -> Cost:
    """Masked-language-model training goes forward and back through all layers, and stores a whole backbone."""
    flops = 3 * rows * reading.row * shape.layers * _layer_flops(shape, reading.sequence, machine)
    return Cost(flops / _TRAINING.speed(machine), _backbone_bytes(shape))


def _caching(rows: int, layers: int, int8: bool, reading: Reading, shape: Shape, machine: Machine) -> Cost:
    if not layers:
        return Cost()
    speed = _FROZEN.speed(machine) * (min(_MOST_INT8_GAIN, machine.int8_gain) if int8 and not machine.is_gpu else 1)
    tokens = rows * reading.row
    return Cost(tokens * layers * _layer_flops(shape, reading.sequence, machine) / speed, 2 * tokens * shape.width)


def _backbone_bytes(shape: Shape) -> int:
    return 4 * (12 * shape.layers * shape.width + shape.vocabulary) * shape.width


def _shallow_seconds(member: Member, work: Workload, machine: Machine) -> float:
    if member.model == "span_trees":
        fitting = _SPAN_TREES_PER_ROW * work.train_rows * work.folds * len(member.seeds)
        return 2 + fitting * _plain_slowness(machine) / min(machine.cores, 4) ** 0.7
    per_fold = _TOKEN_FITS if work.unit == "token" else work.outputs**0.8
    fits = work.folds * len(member.seeds) * per_fold
    comparing = _SIBLINGS_PER_ROW * work.train_rows * fits if member.read_together_by() else 0
    return 2 + (_LINEAR_PER_TOKEN * work.train_tokens * (2 + fits) + comparing) * _plain_slowness(machine)


def _frozen_jobs(settings: dict[str, Any], work: Workload, shape: Shape, machine: Machine) -> Cost:
    rows = min(work.train_rows, 12_000) if settings.get("head") == "svr" and work.has_values else shape.width
    seconds = rows * (work.train_rows + work.other_rows) * (4e-11 * shape.width + 2e-8 * work.outputs)
    seconds *= work.folds * _plain_slowness(machine)
    return Cost(_START + seconds, work.folds * 4 * rows * shape.width, 24 * rows**2)


def _trained_jobs(settings: dict[str, Any], layers: int, work: Workload, shape: Shape, machine: Machine) -> Cost:
    tokens, length = work.reading(settings)
    flops, weights = _layer_flops(shape, length, machine), 12 * shape.width**2 * layers
    # With these poolings the last layer computes one token, and only reads the others.
    one_token = work.unit != "token" and settings.get("pooling") in ("query", "cls")
    in_last, read_in_last = work.sequences_per_row, tokens
    if settings.get("share_context") and settings.get("pooling") == "cls":
        in_last = tokens / 6  # It makes every token's key and value, which is a sixth of a layer.
    elif settings.get("share_context"):
        read_in_last *= work.sequences_per_row  # Each option's query goes over the whole row.
    row_flops = flops * (tokens * (layers - 1) + in_last if one_token else tokens * layers)
    forward = row_flops / _TRAINING.speed(machine)
    passes = 2 if settings.get("adversarial") else 1
    rows = work.train_rows * (work.folds - 1) * settings.get("epochs", 0)  # Over all folds.
    batch = settings.get("batch_size", 32)
    plain_cores = machine.cores / _plain_slowness(machine)
    if machine.is_gpu:
        step = _GPU_STEP_PER_LAYER * layers * passes
    else:
        step = _STEP_PER_WEIGHT * max(weights, _FEWEST_WEIGHTS) / plain_cores
    if one_token and not machine.is_gpu:
        forward += read_in_last * shape.width * _POOLING_PER_STATE / 3 / plain_cores
        step += 3 * passes * _READING_WEIGHTS * flops / machine.flops
    predicted = work.train_rows + work.folds * work.other_rows
    seconds = forward * (3 * passes * rows + predicted) + step * rows / batch + work.folds
    trained, seeds = weights * (0.02 if settings.get("lora") else 1), len(settings["seeds"])
    activations = 40 * shape.width * layers * min(batch * tokens, 32768 if machine.is_gpu else 2560)
    stored = (2 if settings.get("half_weights") else 4) * trained * work.folds * seeds
    return Cost(_START + seeds * seconds, stored, _backbone_bytes(shape) + 16 * trained + activations)
