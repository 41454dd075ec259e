import json
import subprocess
import sys
from pathlib import Path

import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.metrics.tables import join_tables
from slt_fairseq.text.table import read_table

REF = "id\tgloss\ttext\na\tREGEN NORD\tRegen im Norden, sonst Sonne.\nb\t\tes bleibt kühl\n"
HYP = "id\ttext\nb\tes bleibt kühl\na\tregen im Norden\n"
ARGUMENTS = ["score", "--hyp", "hyp.tsv", "--ref", "ref.tsv", "--lang", "de"]


def write_file(name, content):
    Path(name).write_text(content, encoding="utf-8")


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("hyp.tsv", HYP)
    write_file("ref.tsv", REF)


@pytest.fixture
def run_score(capsys):
    def run(*options, arguments=ARGUMENTS):
        assert main([*arguments, *map(str, options), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_json_holds_the_scores_of_rows_joined_on_id(run_score):
    hypotheses = ["regen im Norden", "es bleibt kühl"]
    references = ["Regen im Norden, sonst Sonne.", "es bleibt kühl"]
    assert join_tables(Path("hyp.tsv"), Path("ref.tsv")) == (hypotheses, references)
    scores = run_score()
    assert scores == Scorer([REF]).compute_scores(hypotheses, references)
    assert (scores["format"], scores["version"]) == ("slt_fairseq.scores", 1)


def test_text_output_gives_each_score_with_its_signature(run_score, capsys):
    scores = run_score()
    assert main(ARGUMENTS) == 0
    *lines, totals = capsys.readouterr().out.splitlines()
    expected = [[f"{scores[key]:.2f}", text] for key, text in scores["signatures"].items()]
    assert [line.split()[1:] for line in lines] == expected
    assert totals.startswith("sentences 2, length ratio 0.600,")


@pytest.mark.parametrize(
    ("option", "key", "setting"),
    [
        ("--lowercase", "chrf", "case:lc"),
        ("--tokenize none", "wer", "tok:none"),
        ("--tokenize char", "rouge_l", "tok:char"),
        ("--smooth none", "bleu4", "smooth:none"),
        ("--rouge-beta 1", "rouge_l", "beta:1"),
        ("--rouge-beta p/r", "rouge_l", "beta:P/R"),
    ],
)
def test_an_option_changes_the_score_and_its_signature(run_score, option, key, setting):
    write_file("hyp.tsv", "id\ttext\na\tregen im Norden, Sonne\nb\tkühl\n")
    scores = run_score(*option.split())
    assert setting in scores["signatures"][key].split("|")
    assert scores[key] != run_score()[key]


@pytest.mark.parametrize("empty_row", ["a\t\n", "a\n"])
def test_an_empty_hypothesis_is_scored(run_score, empty_row):
    write_file("hyp.tsv", "id\ttext\nb\tes bleibt kühl\n" + empty_row)
    scores = run_score()
    assert (scores["sentences"], scores["exact_match"], scores["deletions"]) == (2, 50, 7)


@pytest.mark.parametrize("unannotated_row", ["b\tSONNE\n", ""])
def test_clips_without_glosses_are_left_out_with_a_warning(run_score, caplog, unannotated_row):
    write_file("hyp.tsv", "id\ttext\na\tREGEN NORD(2)\n" + unannotated_row)
    scores = run_score("--column", "gloss")
    assert (scores["sentences"], scores["wer"]) == (1, 50)
    assert caplog.messages == ["hyp.tsv: left out b, with no gloss in ref.tsv"]


def test_further_tables_are_further_references(run_score):
    write_file("more.tsv", "id\ttext\nb\t\na\tim Norden Regen\n")
    write_file("third.tsv", "id\ttext\na\tregen im Norden\n")
    references = [
        ["Regen im Norden, sonst Sonne.", "im Norden Regen", "regen im Norden"],
        "es bleibt kühl",
    ]
    scores = run_score("--ref", "more.tsv", "third.tsv")
    assert scores == Scorer([REF]).compute_scores(["regen im Norden", "es bleibt kühl"], references)
    assert (scores["exact_match"], scores["wer"], scores["rouge_l"]) == (100, 0, 100)
    assert all(text.startswith("nrefs:var|") for text in scores["signatures"].values())

    start = ["score", "--lang", "de", "--hyp", "hyp.tsv"]
    assert run_score("--ref", "third.tsv", "more.tsv", "ref.tsv", arguments=start) == scores
    compared = run_score("--ref", "more.tsv", "third.tsv", "--hyp", "ref.tsv")["systems"]
    assert compared["hyp.tsv"]["bootstrap"]["wer"]["score"] == 0


def test_quotation_marks_in_our_own_tables_are_text():
    write_file("hyp.tsv", 'id\ttext\na\t"ja, gut"\n')
    assert join_tables(Path("hyp.tsv"), Path("hyp.tsv"), ours=True) == (
        ['"ja, gut"'],
        ['"ja, gut"'],
    )


def test_phoenix_text_is_printed_in_both_forms(run_score, capsys):
    scores = run_score("--corpus", "phoenix14t")
    assert scores == Scorer([REF], corpus="phoenix14t").compute_scores(
        *join_tables(Path("hyp.tsv"), Path("ref.tsv"))
    )
    assert (scores["ref_tokens"], scores["with_dot"]["ref_tokens"]) == (9, 11)
    assert main([*ARGUMENTS, "--corpus", "phoenix14t"]) == 0
    plain, dotted = (block.splitlines() for block in capsys.readouterr().out.split("\n\n"))
    assert plain[0] == "Without a final dot:"
    assert dotted[0] == 'With " ." at the end of every sentence:'
    for lines, variant in (plain, scores), (dotted, scores["with_dot"]):
        assert lines[1].split() == [
            "BLEU-1",
            f"{variant['bleu1']:.2f}",
            variant["signatures"]["bleu1"],
        ]


def test_each_form_of_phoenix_text_has_its_own_paired_test(run_score):
    baseline, perfect = run_score("--corpus", "phoenix14t", "--hyp", "ref.tsv")["systems"].values()
    for variant in baseline, baseline["with_dot"]:
        assert variant["bootstrap"]["wer"]["score"] == variant["wer"]
    assert baseline["wer"] != baseline["with_dot"]["wer"]
    assert perfect["with_dot"]["bootstrap"]["wer"]["difference"] == -baseline["with_dot"]["wer"]


def test_phoenix_glosses_are_cleaned_up(run_score):
    write_file("hyp.tsv", "id\ttext\na\tregen regen loc-nord\n")
    assert run_score("--column", "gloss")["wer"] == 150
    assert run_score("--column", "gloss", "--corpus", "phoenix14t")["wer"] == 0


def test_further_tables_are_compared_with_the_first(run_score, capsys):
    options = ["--hyp", "ref.tsv", "hyp.tsv"]
    comparison = run_score(*options)
    assert comparison["baseline"] == "hyp.tsv"
    assert list(comparison["systems"]) == ["hyp.tsv", "ref.tsv", "hyp.tsv (3)"]
    baseline, perfect, repeated = comparison["systems"].values()
    assert baseline.pop("bootstrap")["bleu4"]["p_value"] is None
    assert baseline == run_score()
    assert perfect["bleu4"] == perfect["bootstrap"]["bleu4"]["score"] == 100
    differences = {key: estimate["difference"] for key, estimate in repeated["bootstrap"].items()}
    assert differences == {"bleu4": 0, "chrf": 0, "wer": 0}

    assert main([*ARGUMENTS, *options]) == 0
    text = capsys.readouterr().out
    assert text.count("(not tested)") == 6 and "p = " not in text and "± 0" not in text
    assert "Distinct sentences: 2, too few for confidence intervals and paired tests" in text
    assert text.endswith(comparison["signature"] + "\n")


@pytest.mark.parametrize(
    ("hyp", "ref", "options", "message"),
    [
        ("id\ttext\na\tx\n", REF, "", "hyp.tsv must have the same ids as ref.tsv, but it lacks b"),
        (HYP + "c\tx\n", REF, "", "but it has no reference for c"),
        ("id\ttext\nA\tx\nb\tx\n", REF, "", "lacks a, and has no reference for A"),
        (HYP + "a\tx\n", REF, "", "hyp.tsv needs one row per id, but it repeats a (line 4)"),
        (HYP, REF + "b\t\tx\n", "", "ref.tsv needs one row per id, but it repeats b (line 4)"),
        (HYP, REF + "c\t\tx\n", "--ref ref.tsv", "same ids as ref.tsv + ref.tsv, but it lacks c"),
        (HYP, REF, "--ref hyp.tsv", "hyp.tsv would be its own further reference"),
        (HYP + "\tx\n", REF, "", "hyp.tsv, line 4: the id is empty"),
        ("", REF, "", "hyp.tsv is empty"),
        (HYP, "id\ttext\n", "", "ref.tsv has a header but no rows"),
        ("a\tx\nb\ty\n", REF, "", "hyp.tsv has no column named id or text"),
        (HYP, "id\ttext\na\tx\nb\t\u200b\n", "", "ref.tsv has no text to score against for b"),
        (HYP, HYP, "--column gloss", "ref.tsv has no column named gloss"),
        (HYP, "id\tgloss\na\nb\n", "--column gloss", "no gloss to score against for a, b"),
        (HYP, REF, "--hyp absent.tsv", "absent.tsv: No such file"),
    ],
)
def test_a_bad_table_is_one_error_line(capsys, hyp, ref, options, message):
    write_file("hyp.tsv", hyp)
    write_file("ref.tsv", ref)
    assert main([*ARGUMENTS, *options.split()]) == 1
    output, errors = capsys.readouterr()
    (line,) = errors.splitlines()
    assert line.startswith("error: ") and message in line
    assert not output


@pytest.mark.parametrize(
    "option",
    [
        "--rouge-beta=-1",
        "--rouge-beta=nan",
        "--rouge-beta=1,2",
        "--tokenize=flores200",
        "--corpus=x",
    ],
)
def test_a_bad_option_is_one_error_line(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main([*ARGUMENTS, option])
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in option.split("="))


def test_scoring_imports_neither_torch_nor_fairseq():
    program = (
        "import sys; from slt_fairseq.cli.main import main; "
        "assert main() == 0; print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", program, *ARGUMENTS, "--hyp", "ref.tsv"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert {"sacrebleu", "torch", "fairseq"}.intersection(modules) == {"sacrebleu"}


def test_scores_that_signformer_logged(run_score, real_data):
    directory = real_data / "phoenix14t/outputs"
    keys = ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l"]
    logged = list(read_table(directory / "logged_scores.tsv", ["file", *keys]))
    assert logged
    for row in logged:
        tables = ["--hyp", directory / row["file"], "--ref", directory / "references.dev.tsv"]
        scores = run_score(*tables, arguments=["score", "--lang", "de", "--tokenize", "none"])
        assert [f"{scores[key]:.2f}" for key in keys] == [row[key] for key in keys]
