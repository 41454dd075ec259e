"""Ids, signers, glosses and sentences that look like paths, markup or terminal commands."""

import html
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.report.markdown import format_bullet_list, format_markdown_table
from slt_fairseq.report.model_card import describe_data
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.export.test_export import CORPUS_COLUMNS, build_export_arguments, run_export, run_stages
from tests.helpers import run_slt

MARKUP = "<b>]]>&lt;|`x`\x1b[2J"
CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture
def nested_workdir(tmp_path):
    """Run stages 1 to 6 three levels deep, so that a path traversal would stay in `tmp_path`."""
    nested_workdir = tmp_path / "a/b/c"
    nested_workdir.mkdir(parents=True)
    relative, markup, absolute = "../../X", MARKUP, f"{tmp_path}/X"
    ids = ["../../x", f"{tmp_path}/x", "..", f"../{MARKUP}"]
    splits = ["train", "train", "dev", "test"]
    glosses = [f"{relative} {markup}", f"{absolute} ..", f"{relative} ..", f"{markup} {markup}"]
    rows = []
    for n, (clip, split, gloss) in enumerate(zip(ids, splits, glosses, strict=True)):
        np.save(nested_workdir / f"{n}.npy", np.random.default_rng(n).random((12, 3)))
        rows.append((clip, split, f"../../{MARKUP}", gloss, gloss.lower(), f"{n}.npy"))
    write_table(nested_workdir / "corpus.tsv", CORPUS_COLUMNS, rows)
    write_table(
        nested_workdir / "pairs.tsv",
        ["gloss", "text"],
        [(f"{markup} {absolute} {relative}", MARKUP)],
    )
    return run_stages(nested_workdir, "imported")


def test_outputs_stay_in_the_workdir_and_text_is_escaped(nested_workdir, tmp_path, capsys):
    exported = run_export(nested_workdir, 2)
    for kind in ("eaf", "ctm"):
        run_slt(
            *("annotate", nested_workdir / "data", "--bank", nested_workdir / "dump/bank/b"),
            *("--output", nested_workdir / "aligned", "--format", kind),
        )
    (clip,) = DataDirectory(nested_workdir / "data").read_clips("test")
    directory = nested_workdir / "exp/stitch/test"
    write_table(directory / "hyp.tsv", ["id", "text"], [(clip.id, MARKUP)])
    record_decoding_step(nested_workdir, directory)
    run_slt("report", "--workdir", nested_workdir)

    outside = [path for path in tmp_path.rglob("*") if nested_workdir not in path.parents]
    assert sorted(outside) == [tmp_path / "a", tmp_path / "a/b", nested_workdir]
    assert not [path for path in nested_workdir.rglob("*") if path.stem in ("x", "X")]
    samples = read_table(exported / "synthetic.tsv", ["id"])
    assert [sample["gloss"].split()[0] for sample in samples] == [MARKUP, MARKUP]

    values = [
        e.text for e in ElementTree.parse(nested_workdir / "aligned/0.eaf").iter("ANNOTATION_VALUE")
    ]
    assert {"../../x", "../../X", MARKUP.replace("\x1b", "␛")} <= set(values)
    lines = (nested_workdir / "aligned/alignments.ctm").read_text().splitlines()
    assert [len(line.split()) for line in lines] == [6] * 4
    source = (nested_workdir / "exp/report.html").read_text()
    assert "<b>]]>" not in source and "<b>]]>&lt;" in html.unescape(source)
    assert not CONTROL_CHARACTER.search(
        capsys.readouterr().out + (nested_workdir / "exp/RESULTS.md").read_text()
    )


def record_decoding_step(nested_workdir, directory):
    inputs = [StepInput.from_path("file", "data/config.yaml", nested_workdir)]
    command = ["fairseq-generate", "--task", "slt_translation"]
    StepRecord(11, [command], inputs, ["hyp.tsv"], finished=True).save(directory)


def test_export_does_not_treat_the_method_as_a_path(nested_workdir, capsys):
    assert (
        main(build_export_arguments(nested_workdir, 1, "--method", "../../dump/synthetic/stitch"))
        == 1
    )
    assert "has no such experiment" in capsys.readouterr().err


def test_stage_1_prints_no_control_characters(tmp_path, capsys):
    rows = [(split, split, "A", "a", "") for split in ("train", "dev", "test")]
    rows.append(("\x1b]0;title\x07\x9b", "dev", "", "a", ""))
    write_table(tmp_path / "t", ["id", "split", "gloss", "text", "\x1b[2j"], rows)
    run_slt(
        "prepare", "--corpus", tmp_path / "t", "--lang=en", "--feats=gloss", "--output", tmp_path
    )
    printed = capsys.readouterr().out
    assert "␛]0;title␇� (dev): no glosses" in printed and not CONTROL_CHARACTER.search(printed)


def test_markdown_is_escaped():
    expected = r"\<b\>\]\]\>\&lt;\|\`x\`␛\[2J"
    assert format_markdown_table(["a"], [[MARKUP]]).splitlines()[2] == f"| {expected} |"
    assert format_bullet_list([MARKUP]) == f"- {expected}"


def test_the_model_card_counts_shared_sentences_as_the_results_do(tmp_path):
    rows = [("train", "A", "It rains."), ("dev", "A", "it rains"), ("test", "A", "it rained")]
    write_table(tmp_path / "t", ["split", "gloss", "text"], rows)
    run_slt(
        "prepare", "--corpus", tmp_path / "t", "--lang=en", "--feats=gloss", "--output", tmp_path
    )
    splits = describe_data(DataDirectory(tmp_path))["splits"]
    assert [split["with_training_sentences"] for split in splits.values()] == [1, 1, 0]
