"""Rows and checkpoints for timings on a machine without data or a network. Their scores mean nothing."""

import pandas as pd

from outfold import config

_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_RELATIVE = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}
_RELATIVE |= {"position_biased_input": False, "norm_rel_ebd": "layer_norm", "pad_token_id": 1}


def jokes(count):
    """Rows with HaHackathon's columns and lengths, made of the bundled sample's words."""
    sample = pd.read_csv(config.find("sample").with_suffix("") / "train.csv")
    table = sample.sample(count, replace=True, random_state=0).reset_index(drop=True)
    words = sample["text"].str.split().explode()
    texts = [" ".join(words.sample(text.count(" ") + 8, random_state=row)) for row, text in enumerate(table["text"])]
    return table.assign(id=table.index, text=texts)


def checkpoint(name, texts, folder):
    """Random weights in the shape of the encoder `name`, with a vocabulary that cuts `texts` about as finely."""
    import transformers

    from outfold.runs.cost import SHAPES

    special = {token: number for number, token in enumerate(_SPECIAL)}
    tokenizer = transformers.RobertaTokenizer(vocab=special, merges=[]).train_new_from_iterator([list(texts)], 10_000)
    tokenizer.save_pretrained(folder)
    layers, width, vocabulary, *_ = SHAPES[name]
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
    sizes |= {"num_attention_heads": width // 64, "vocab_size": vocabulary, "max_position_embeddings": 514}
    family, more = ("deberta-v2", _RELATIVE) if "deberta" in name else ("roberta", {"type_vocab_size": 1})
    settings = transformers.AutoConfig.for_model(family, **sizes, **more)
    transformers.AutoModel.from_config(settings).save_pretrained(folder)
