import csv
import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, reviews
from hypothesis import given
from hypothesis import strategies as st

from outfold.runs.workspace import Workspace
from outfold.tables import limits
from outfold.tables import reading as tables

CLEAN = reviews(30)
CLEAN.loc[1, "text"] = 'She said, "fine";\nthen left'
CSV = CLEAN.to_csv(index=False)
SAVED = {
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "tabs.tsv": CLEAN.to_csv(index=False, sep="\t"),
    "semicolons.csv": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "excel.csv": "sep=;\n" + CLEAN.to_csv(index=False, sep=";", decimal=","),
    "header.csv": CSV.replace("id,text,liked", " ID , Text,LIKED ", 1),
    "blank.csv": CSV.replace("\nr005", "\n\n,,,,\nr005") + "\n\n",
    "title.csv": "Reviews, as of May\n\n" + CSV,
    "index.csv": CLEAN.to_csv(),
    "quoted.csv": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "words.csv": CLEAN.assign(liked=CLEAN["liked"].map({0: "no", 1: "Yes"})).to_csv(index=False),
    "booleans.csv": CLEAN.astype({"liked": bool}).to_csv(index=False, na_rep="NA"),
    "floats.csv": CLEAN.astype({"liked": float}).to_csv(index=False),
    "lines.jsonl": CLEAN.to_json(orient="records", lines=True),
    "table.parquet": None,
}


def loaded(project, name):
    project.configure(LINEAR, HEAD.replace("train.csv", name))
    return Workspace(project.toml, project.root).data.train


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_files_rows(project, name):
    if SAVED[name]:
        (project.root / name).write_bytes(SAVED[name].encode())
    else:
        CLEAN.to_parquet(project.root / name)
    rows = loaded(project, name)
    assert list(rows.ids) == list(CLEAN["id"])
    assert list(map(str, rows.texts)) == list(CLEAN["text"])
    np.testing.assert_array_equal(rows.labels["liked"], CLEAN["liked"])
    np.testing.assert_array_equal(rows.labels["stars"], CLEAN["stars"])


@given(
    st.lists(st.text(st.sampled_from('ab ,;"\t\n|é😀'), max_size=12), min_size=1, max_size=6), st.sampled_from(",;\t")
)
def test_any_text_survives_any_delimiter(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    pd.DataFrame({"id": range(len(texts)), "text": texts}).to_csv(path, sep=delimiter, index=False)
    assert list(tables.read_table(path, ["id", "text"])["text"]) == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("liked", "2", "liked is '2'"),
        ("stars", "many", "not a number"),
        ("stars", "inf", "not a number"),
        ("stars", "7", "range"),
        ("stars", "1,234", "decimals or thousands"),
        ("id", "r000", "unique"),
        ("id", "", "needs an id"),
    ],
)
def test_a_bad_cell_is_named_by_file_and_line(project, column, value, words):
    project.edit("train.csv", 3, column, value)
    message = project.refusal()
    assert "train.csv, line 5" in message
    assert words in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"id,text,liked,stars,mood\n", "no rows"),
        (CLEAN.assign(text="").to_csv().encode(), "empty on every row"),
        (CSV.replace("text", "txt").encode(), "'txt'"),
        (CSV.encode() + b"x,one, two,1,2,sad\n", "6 cells"),
        (CSV.encode() + b'x,"never closed,1,2,sad\n', "quoted cell"),
        (CSV.replace("stars", "Liked").encode(), "2 columns"),
        (CSV.encode() + b"x,y,1,2,Sad\n", "'Sad'"),
        (CSV.replace("left", "caf\xe9").encode("cp1252"), "encoding"),
        (CSV.replace("left", "a" * limits.MAX_TEXT_CHARACTERS).encode(), "limit"),
    ],
    ids=range(10),
)
def test_a_broken_file_gets_its_cause(project, content, words):
    (project.root / "train.csv").write_bytes(content)
    assert words in project.refusal()


def test_a_file_past_the_size_limit_is_refused_unread(project):
    with (project.root / "train.csv").open("ab") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "limit" in project.refusal()


def test_another_encoding_is_a_setting(project):
    (project.root / "train.csv").write_bytes(CSV.replace("left", "café").encode("cp1252"))
    project.configure(LINEAR, HEAD.replace("[files]", '[files]\nencoding = "cp1252"'))
    assert str(Workspace(project.toml).data.train.texts[1]).endswith("café")


def test_downloads_are_checked(project, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    (project.root / "train.csv").rename(served / "train.csv")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = f'[downloads."train.csv"]\nurl = "http://127.0.0.1:{server.server_port}/train.csv"\nsha256 = '
        project.configure(f'{LINEAR}{source}"{"0" * 64}"')
        assert "--download" in project.refusal()
        assert "checksum" in project.refusal("folds", "--download")
        assert not (project.root / "train.csv").exists()
        project.configure(f'{LINEAR}{source}"{hashlib.sha256((served / "train.csv").read_bytes()).hexdigest()}"')
        project.run("folds", "--download")
        server.shutdown()
    assert len(project.table("folds/toy.csv")) == 90


WORDS = st.text(st.sampled_from("ab'é😀\"#,"), min_size=1, max_size=5)
SENTENCES = st.lists(st.lists(WORDS, min_size=1, max_size=4), min_size=1, max_size=5)


@given(SENTENCES, st.sampled_from(["t.csv.gz", "t.csv.zip", "t.jsonl", "t.json", "t.parquet", "t.xlsx"]))
def test_every_format_gives_the_dataframes_table(tmp_path_factory, sentences, name):
    path = tmp_path_factory.mktemp("table") / name
    frame = pd.DataFrame({"id": [f"0{i}" for i in range(len(sentences))], "text": list(map(" ".join, sentences))})
    if "json" in name:
        frame.to_json(path, orient="records", lines=name.endswith("l"))
    else:
        {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(name[2:], frame.to_csv)(path, index=False)
    assert tables.read_table(path, ["id", "text"]).to_numpy().tolist() == frame.to_numpy().tolist()


@given(SENTENCES, st.booleans())
def test_a_tsv_that_never_quotes_keeps_its_rows_with_or_without_a_header(tmp_path_factory, sentences, has_header):
    path, texts = tmp_path_factory.mktemp("table") / "t.tsv.gz", ['"opens', *map(" ".join, sentences), 'closes"']
    lines = ["id\ttext\ty"] * has_header + [f"r{i}\t{text}\t1" for i, text in enumerate(texts)]
    path.write_bytes(gzip.compress("\n".join(lines).encode()))
    names = ["id", "text", "y"]
    assert list(tables.read_table(path, names, header=() if has_header else names)["text"]) == texts


@given(SENTENCES, st.sampled_from("\t "), st.sampled_from(["\n", "\r\n"]))
def test_any_words_survive_a_conll_file(tmp_path_factory, sentences, separator, line_end):
    path = tmp_path_factory.mktemp("table") / "t.conll"
    blocks = ["".join(f"{word}{separator}O{line_end}" for word in words) for words in sentences]
    path.write_bytes(line_end.join(blocks).encode())
    assert [cell.split("\n") for cell in tables.read_table(path)["words"]] == sentences


def test_each_file_may_name_its_ids_or_have_none(project):
    project.save("train.csv", project.table("train.csv").rename(columns={"id": "key"}))
    project.save("dev.csv", project.table("dev.csv").drop(columns="id"))
    assert "no column 'id'" in project.refusal()
    project.configure(LINEAR, HEAD.replace("[files]", '[files]\nids = { train = "key", dev = "" }'))
    splits = Workspace(project.toml, project.root).data.splits
    assert {name: rows.ids[1] for name, rows in splits.items()} == {"train": "r001", "dev": "1", "test": "t001"}


def test_a_row_of_totals_is_refused(project):
    with (project.root / "train.csv").open("a") as file:
        file.write("Total,,,4.5,\n")
    assert "line 92: id is 'Total'" in project.refusal()
