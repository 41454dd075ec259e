import csv
import os
import random
import subprocess
import sys

import pytest

from slt_fairseq.corpus.manifest import Clip, read_manifest, write_manifest
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text, compute_sentence_key
from slt_fairseq.text.table import read_table, write_table

ROWS = [["a", 'she said "no", twice; then left'], ["NA", "null"], ["-1", "süß | 雨，风"]]


def read_cells(path):
    return [[row["id"], row["text"]] for row in read_table(path, ["id", "text"])]


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_spreadsheet_exports_read_alike(tmp_path, delimiter, quoting):
    with (tmp_path / "t").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [["My corpus"], [], [" ID", "Text "], ROWS[0], ["", ""], *ROWS[1:], []]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read_cells(tmp_path / "t") == ROWS


@pytest.mark.parametrize(
    "texts",
    [
        ['"Rain," he said', "sun"],
        ['"Rain"', "sun"],
        ['"Yes, go"', "sun, then rain"],
        ['"Yes, go"', '"Rain"'],
        ['"rain', "sun", 'wind"'],
        ['5" of snow', "a"],
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_quotation_marks_in_plain_tsv_are_text(tmp_path, texts, end):
    rows = [[str(n), text] for n, text in enumerate(texts)]
    (tmp_path / "t").write_text("\n".join(["id\ttext", *map("\t".join, rows)]), newline=end)
    assert read_cells(tmp_path / "t") == rows


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_excel_quotes_commas_in_tab_separated_text(tmp_path, end):
    (tmp_path / "t").write_text('id\ttext\na\t"Yes, go"\nb\tsun\n', newline=end)
    assert read_cells(tmp_path / "t") == [["a", "Yes, go"], ["b", "sun"]]


@pytest.mark.parametrize("text", ["rain\nsun", "Rain\nthen sun, wind", "a\n\nb"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_cell_may_have_several_lines(tmp_path, text, order):
    with (tmp_path / "t").open("w", newline="") as file:
        csv.writer(file).writerows(row[::order] for row in [["id", "text"], ["a", text], "bc"])
    assert read_cells(tmp_path / "t") == [["a", text], ["b", "c"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"id\tsentence\na\tb\n", "no column named text"),
        (b"id,text\na,b\nc,one, two\n", "line 3: 3 cells"),
        (b'id,text\na,"open\nb,c\n', "line 2: broken quoting"),
        (b'id,text\na,"I came.\nb,I saw."\n', "line 2: .* swallows the row on line 3"),
        (b'id, text\na, "I came.\nb, I saw."\n', "line 2: .* swallows the row on line 3"),
        (b'id,text\na,"I came.\nb.npy, I saw."\n', "line 2: .* swallows the row on line 3"),
        (b'Title\ntext;id\nx;a\n"y;b\n\nz";c\n', "line 4: .* swallows the row on line 6"),
        (b"id,text,text\na,b,c\n", "two columns are named text"),
        ("id,text\na,b\nc,süß\n".encode("latin-1"), "line 3: not UTF-8"),
    ],
)
def test_broken_tables_name_the_cause(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(SltError, match=cause):
        read_cells(tmp_path / "t")


@pytest.mark.parametrize("seed", range(20))
def test_manifests_round_trip(tmp_path, seed):
    rng = random.Random(seed)

    def generate_text():
        return clean_text("".join(rng.choices("ab \"',;|\\#ü雨\u00a0\u2028\n", k=rng.randrange(8))))

    clips = [
        Clip(
            f"{generate_text()}{n}",
            generate_text(),
            generate_text(),
            generate_text(),
            generate_text(),
        )
        for n in range(10)
    ]
    write_manifest(tmp_path / "train.tsv", clips)
    assert read_manifest(tmp_path / "train.tsv") == clips


def test_a_failed_write_keeps_the_old_table(tmp_path):
    write_table(tmp_path / "t", ["id", "text"], [["a", "b"]])
    with pytest.raises(SltError, match="tab or line break"):
        write_table(tmp_path / "t", ["id", "text"], [["c", "d"], ["e", "f\tg"]])
    assert read_cells(tmp_path / "t") == [["a", "b"]]
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_text_conventions():
    assert clean_text(" su\u0308ß\u00a0 雨，\u200b风 ") == "süß 雨，风"
    assert compute_sentence_key("Es regnet, oder?") == compute_sentence_key("es regnet oder")
    assert compute_sentence_key("schön") != compute_sentence_key("schon")


def test_a_config_file_is_utf8_in_an_ascii_locale(tmp_path):
    (tmp_path / "conf.sh").write_text("# für später\nTITLE=süß\n", encoding="utf-8")
    code = (
        "import os, pathlib, sys; from slt_fairseq.pipeline.shell import evaluate_file; "
        "variables = evaluate_file(pathlib.Path(sys.argv[1]), dict(os.environ), [], ''); "
        "sys.stdout.buffer.write(os.fsencode(variables['TITLE']))"
    )
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, tmp_path / "conf.sh"]
    assert subprocess.check_output(command, env=environment) == "süß".encode()
