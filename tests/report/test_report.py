import json
import re
import shutil
import sys
from dataclasses import replace

import pytest

from slt_fairseq.corpus.data_directory import DATA_FORMAT
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.corpus.reader_types import Corpus, RejectedClip
from slt_fairseq.corpus.summary import write_summary
from slt_fairseq.errors import SltError
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.metrics.significance import estimate_scores
from slt_fairseq.report.breakdowns import build_breakdown_tables
from slt_fairseq.report.charts import Axis
from slt_fairseq.report.curves import read_curves
from slt_fairseq.report.markdown import format_bullet_list, format_markdown_table
from slt_fairseq.report.report_data import ReportData
from slt_fairseq.report.results import write_results
from slt_fairseq.text.table import write_table
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import run_command, run_slt

REFERENCES = ["morgen regnet es im norden", "heute scheint oft die sonne", "es wird wieder kalt"]
GLOSSES = ["MORGEN REGEN NORDRAUM", "SONNE SONNE", "KALT"]
HYPOTHESES = ["morgen regnet es im süden", "heute scheint oft die sonne nicht", "es wird warm"]
DETECTION_COLUMNS = ["id", "split", "frames", "body", "left_hand", "right_hand", "face"]


def write_report_data_directory(workdir, name="custom", lang="de", feats="pose", **fields):
    """Write a data directory whose train shares one sentence and two gloss sequences with test."""
    rows = list(zip(GLOSSES, REFERENCES, strict=True))
    splits = {"train": [rows[0], ("KALT", "kalt")], "dev": rows[:2], "test": rows}
    clips = {s: [Clip(f"{s}{n}", "", *row, "") for n, row in enumerate(splits[s])] for s in splits}
    data = workdir / "data"
    for split in clips:
        write_manifest(data / f"{split}.tsv", clips[split])
    config = {"lang": lang, "corpus": name, "features": f"../dump/{feats}", "simulated": False}
    DATA_FORMAT.write_json(data / "config.yaml", {**config, "footage": {}})
    write_summary(data, Corpus(clips, **fields))


def write_decoding_outputs(workdir, name, hypotheses, task="slt_translation", inputs=()):
    for split, size in ("dev", 2), ("test", 3):
        directory = workdir / "exp" / name / split
        rows = [(f"{split}{n}", text) for n, text in enumerate(hypotheses[:size])]
        write_table(directory / "hyp.tsv", ["id", "text"], rows)
        step_inputs = [StepInput.from_path("file", "data/config.yaml", workdir), *inputs]
        command = ["fairseq-generate", "--task", task]
        StepRecord(11, [command], step_inputs, ["hyp.tsv"], finished=True).save(directory)


def render_report_sections(workdir):
    """Add a baseline, and return the sections of RESULTS.md: header, dev, test and signatures."""
    write_decoding_outputs(workdir, "baseline", HYPOTHESES)
    text = write_results(workdir)
    assert (workdir / "exp/RESULTS.md").read_text(encoding="utf-8") == text
    return text.split("\n## ")


def parse_list_items(section):
    return re.findall(r"^- (.*)", section, re.M)


def parse_table_cells(section, name):
    rows = re.findall(rf"^\| {name} +\|(.*)\|$", section, re.M)
    return [[cell.strip() for cell in row.split("|")] for row in rows]


def test_a_difference_in_vision_language_pre_training_is_named(tmp_path):
    write_report_data_directory(tmp_path)
    for name, encoder in (("baseline", "random"), ("same", "random"), ("other", "t5")):
        write_decoding_outputs(tmp_path, name, HYPOTHESES)
        inputs = []
        for phase, flags in (("vlp", ["--text-encoder", encoder]), ("pretrain", [])):
            StepRecord(9, [["fairseq-train", *flags]], inputs, [], True).save(
                tmp_path / "exp" / name / phase
            )
            (tmp_path / f"exp/{name}/{phase}/best.pt").touch()
            inputs = [StepInput.from_path("file", f"exp/{name}/{phase}/best.pt", tmp_path)]
        command = ["fairseq-generate", "--task", "slt_translation"]
        StepRecord(11, [command], inputs, ["hyp.tsv"], True).save(tmp_path / "exp" / name / "test")
    test = write_results(tmp_path).split("\n## ")[2]
    assert parse_table_cells(test, "same")[0][-1].endswith("against baseline")
    assert parse_table_cells(test, "other")[0][-1].endswith("which differs in VLP")


def test_each_split_states_its_overlap_with_train(tmp_path):
    write_report_data_directory(tmp_path, published={"train": 2, "dev": 2, "test": 3})
    header, dev, test, signatures = render_report_sections(tmp_path)
    assert header == "# Results\n"
    assert parse_list_items(dev)[0] == "Clips whose sentence also occurs in train: 1 (50.0 %)."
    assert parse_list_items(test) == [
        "Clips whose sentence also occurs in train: 1 (33.3 %).",
        "Clips whose gloss sequence also occurs in train: 2 (66.7 %).",
    ]
    assert len(parse_table_cells(test, "baseline")) == 1
    assert "dot" not in test + signatures


def test_rejected_clips_and_count_mismatches_are_listed_under_their_split(tmp_path):
    rejected = [RejectedClip("x", "test", "has no text"), RejectedClip("y", "train", "has no text")]
    write_report_data_directory(
        tmp_path, rejected=rejected, published={"dev": 2, "test": 4}, notes=["A note."]
    )
    header, dev, test, _ = render_report_sections(tmp_path)
    assert parse_list_items(header) == [
        "A note.",
        "Clips rejected from train: 1 (data/rejected.tsv).",
    ]
    assert parse_list_items(dev)[2:] == []
    assert parse_list_items(test)[2:] == [
        "Clips rejected from test: 1 (data/rejected.tsv).",
        "Clips in test: 3 instead of the published 4, so scores are not comparable with "
        "published ones.",
    ]


def test_a_published_total_is_compared_at_the_top(tmp_path):
    write_report_data_directory(tmp_path, published={"all": 8459})
    assert (
        "Clips in the corpus: 7 instead of the published 8,459"
        in render_report_sections(tmp_path)[0]
    )


def test_missing_or_stale_statistics_are_omitted(tmp_path):
    write_report_data_directory(tmp_path)
    write_summary(tmp_path / "data", Corpus())
    assert parse_list_items(render_report_sections(tmp_path)[2]) == [
        "The manifest was changed after stage 1, which counted 0."
    ]
    (tmp_path / "data/corpus.json").unlink()
    assert parse_list_items(render_report_sections(tmp_path)[2]) == []


def test_phoenix_shows_both_text_variants_with_their_own_differences(tmp_path):
    write_report_data_directory(tmp_path, "phoenix14t")
    better = [REFERENCES[0], *HYPOTHESES[1:]]
    write_decoding_outputs(tmp_path, "stitch", better)
    write_decoding_outputs(
        tmp_path, "recognizer", ["MORGEN REGEN NORD", "SONNE", ""], "slt_recognition"
    )
    _, _, test, signatures = render_report_sections(tmp_path)
    plain, dotted = test.split('With " ." at the end of every sentence:')
    assert "Without a final dot:" in plain
    stored = json.loads((tmp_path / "exp/stitch/test/scores.json").read_text())
    for text, scores, end in (plain, stored, ""), (dotted, stored["with_dot"], " ."):
        first, second, references = (
            [t + end for t in ts] for ts in (HYPOTHESES, better, REFERENCES)
        )
        scorer = Scorer(references)
        statistics = (scorer.compute_statistics(texts, references) for texts in (second, first))
        bleu = estimate_scores(scorer, *statistics)["bleu4"]
        (row,) = parse_table_cells(text, "stitch")
        assert scores["bleu4"] == bleu.score
        assert row[1] == f"{bleu.score:.2f}"
        assert row[-1] == f"+{bleu.difference:.2f} (not tested) against baseline"
        assert f"- BLEU-4: `{scores['signatures']['bleu4']}`" in signatures
    assert "Distinct sentences: 3, too few for confidence intervals" in test
    assert parse_table_cells(test, "recognizer") == [["20.00", "20.00", "0.00", "66.67"]]
    assert re.search(r"Gloss WER: .*\|cleanup:phoenix14t`", signatures)


def record_experiment(workdir, name, seed, hypotheses, flags="", plugins=None):
    """Write step records as the recipe does, in directories named by the seed and the tag."""
    bank, pairs = f"dump/bank/blanks{f'_seed{seed}' * (seed != 1)}", f"dump/synthetic/{name}"
    steps = {
        bank: ("bank.tsv", f"slt align --output {bank}"),
        pairs: ("pairs.tsv", f"slt pairs --bank {bank} {flags}"),
        f"exp/{name}/pretrain": ("best.pt", f"fairseq-train --synthetic {pairs} --seed {seed}"),
        f"exp/{name}/finetune": ("best.pt", f"fairseq-train --seed={seed + 1000000}"),
    }
    inputs = [StepInput("plugin", f"plugin:{k}", v, "") for k, v in (plugins or {}).items()]
    for stage, (directory, (output, command)) in enumerate(steps.items()):
        StepRecord(stage, [command.split()], inputs, [output], finished=True).save(
            workdir / directory
        )
        (workdir / directory / output).write_text(str(seed))
        inputs = [StepInput.from_path("file", f"{directory}/{output}", workdir)]
    write_decoding_outputs(workdir, name, hypotheses, inputs=inputs)


def test_experiments_that_differ_only_in_the_seed_get_seed_statistics(tmp_path):
    write_report_data_directory(tmp_path)
    record_experiment(tmp_path, "stitch", 1, HYPOTHESES)
    record_experiment(tmp_path, "stitch_seed2", 2, [REFERENCES[0], *HYPOTHESES[1:]])
    record_experiment(tmp_path, "stitch_third", 3, REFERENCES)
    record_experiment(tmp_path, "stitch_again", 1, HYPOTHESES)
    record_experiment(tmp_path, "stitch_any", 4, HYPOTHESES, "--draw any_signer")
    record_experiment(tmp_path, "signbt_seed5", 5, HYPOTHESES)
    seed_table = render_report_sections(tmp_path)[2].split("| Over seeds")[1].split("\n\n")[0]
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in seed_table.splitlines()[2:]
    ]
    assert [[*row[:3], row[-1]] for row in rows] == [  # of exact matches: 0, 1 and 3 of 3
        ["stitch", "1, 2, 3", "mean", "44.44"],
        ["", "", "SD", "50.92"],
        ["", "", "range", "0.00–100.00"],
    ]
    assert all(f">{cell}<" in (tmp_path / "exp/report.html").read_text() for cell in rows[1][2:])


def test_experiments_with_deleted_records_are_not_grouped(tmp_path):
    write_report_data_directory(tmp_path)
    record_experiment(tmp_path, "stitch", 1, HYPOTHESES)
    record_experiment(tmp_path, "stitch_any", 2, HYPOTHESES, "--draw any_signer")
    shutil.rmtree(tmp_path / "dump")
    test = render_report_sections(tmp_path)[2]
    assert parse_table_cells(test, "stitch_any") and "Over seeds" not in test


def test_a_changed_plugin_separates_seed_groups_and_is_named(tmp_path):
    write_report_data_directory(tmp_path)
    for seed, digest in enumerate("aab", 1):
        record_experiment(
            tmp_path, f"stitch_{seed}", seed, HYPOTHESES, plugins={"my_source": digest * 64}
        )
    test = render_report_sections(tmp_path)[2]
    assert parse_table_cells(test, "stitch_1")[1][:2] == ["1, 2", "mean"]
    assert "Plugins of stitch_3: my_source (source bbbbbbbbbbbb)." in test
    assert "Plugins of baseline" not in test


def test_method_tag_and_seed_come_from_experiment_json(tmp_path):
    write_report_data_directory(tmp_path)
    experiments = {
        "first": ("my_method", "", 1),
        "second": ("my_method", "b_2", 2),
        "my_other": ("my_other", "", 3),
        "reference": ("baseline", "b_2", 2),
    }
    for name, (method, tag, seed) in experiments.items():
        record_experiment(tmp_path, name, seed, HYPOTHESES)
        settings = ExperimentSettings(task="translation", method=method, tag=tag, seed=seed)
        settings.save(tmp_path / "exp" / name)
    ExperimentSettings(task="translation", method="planned").save(tmp_path / "exp/planned")
    test = render_report_sections(tmp_path)[2]
    first, seeds = parse_table_cells(test, "first")
    assert "against baseline" in first[-1] and seeds[:2] == ["1, 2", "mean"]
    assert "against reference" in parse_table_cells(test, "second")[0][-1]
    assert "against baseline" in parse_table_cells(test, "reference")[0][-1]
    assert "planned" not in test


def test_a_reused_report_imports_no_heavy_library_and_watches_the_settings(tmp_path, capsys):
    write_report_data_directory(tmp_path)
    write_decoding_outputs(tmp_path, "baseline", HYPOTHESES)
    arguments = ["report", "--workdir", tmp_path, "--reuse"]
    run_slt(*arguments)
    settings = ExperimentSettings.load(tmp_path / "exp/baseline")  # written by the migration
    settings.save(tmp_path / "exp/baseline")
    program = (
        "import sys; sys.modules.update(numpy=None, jinja2=None, sacrebleu=None, pydantic=None); "
        "from slt_fairseq.cli.main import main; sys.exit(main())"
    )
    reused = run_command([sys.executable, "-c", program, *arguments])
    assert reused.stdout == capsys.readouterr().out
    settings.model_copy(update={"plugins": {"mine": "0" * 64}}).save(tmp_path / "exp/baseline")
    run_slt(*arguments)
    assert "Plugins of baseline: mine" in capsys.readouterr().out


def test_a_parent_without_scores_has_its_curve(tmp_path):
    write_report_data_directory(tmp_path)
    log = "exp/parent/pretrain/log.txt"
    StepRecord(9, [["fairseq-train"]], [], [], finished=True).save((tmp_path / log).parent)
    (tmp_path / log).write_text("2030-01-01 | INFO | train | loss 7 | num_updates 20\n")
    write_decoding_outputs(
        tmp_path, "baseline", HYPOTHESES, inputs=[StepInput.from_path("file", log, tmp_path)]
    )
    write_results(tmp_path)
    assert "parent: 7 at update 20" in (tmp_path / "exp/report.html").read_text("utf-8")


def test_a_rendering_error_omits_only_the_page(tmp_path, monkeypatch, caplog):
    write_report_data_directory(tmp_path)
    before = render_report_sections(tmp_path)
    monkeypatch.setattr("slt_fairseq.report.page.build_breakdown_tables", lambda *_: 1 / 0)
    assert render_report_sections(tmp_path) == before
    assert caplog.messages == ["the report leaves out its page: division by zero"]
    assert not (tmp_path / "exp/report.html").exists()


def test_one_seed_has_no_seed_statistics(tmp_path):
    write_report_data_directory(tmp_path)
    record_experiment(tmp_path, "stitch", 1, HYPOTHESES)
    record_experiment(tmp_path, "stitch_again", 1, HYPOTHESES)
    assert "seeds" not in render_report_sections(tmp_path)[2]


def test_breakdowns_score_each_subset_separately(tmp_path):
    write_report_data_directory(tmp_path)
    write_decoding_outputs(tmp_path, "baseline", HYPOTHESES)
    report = ReportData.from_workdir(tmp_path)
    test = report.splits[1]
    test.clips = [replace(c, signer=s) for c, s in zip(test.clips, ["b", "", "b"], strict=True)]
    seen, length, signer = build_breakdown_tables(report.data.read_clips("train"), test)["WER"]
    assert seen.header == ["Sentence", "Clips", "baseline"]
    assert seen.rows == [["seen in train", "1", "20.00"], ["unseen", "2", "33.33"]]
    assert length.rows == [["4", "1", "50.00"], ["5", "2", "20.00"]]
    assert signer.rows == [["(not named)", "1", "20.00"], ["b", "2", "33.33"]]


def test_sentences_too_short_for_bleu_get_none(tmp_path):
    write_report_data_directory(tmp_path)
    write_manifest(
        tmp_path / "data/dev.tsv", [Clip(f"dev{n}", "", "", "sehr kalt", "") for n in "01"]
    )
    write_decoding_outputs(tmp_path, "baseline", ["sehr kalt"] * 3)
    report = ReportData.from_workdir(tmp_path)
    tables = build_breakdown_tables([], report.splits[0])
    assert tables["BLEU-4"][1].rows == [["2", "2", "-"]]
    assert tables["Exact %"][1].rows == [["2", "2", "100.00"]]


def test_curves_follow_a_resumed_run_in_either_log_format(tmp_path):
    lines = [
        "train | epoch 001 | loss 9.5 | nll_loss 1 | num_updates 10 | lr 2e-09",
        "dev | epoch 001 | valid on 'dev' subset | loss 8 | bleu 1.5 | num_updates 10",
        "train | epoch 002 | loss 7 | num_updates 20",
        "train | epoch 003 | loss 6 | num_updates 30",
        "train | epoch 004 | loss 5.",  # truncated by a kill
        'train | {"epoch": 2, "train_loss": "7.5", "train_num_updates": "20"}',
        'dev | {"epoch": 2, "dev_loss": "nan", "dev_bleu": "3", "dev_num_updates": "20"}',
        "train_inner | epoch 003:   5 / 10 loss=6.5, nll_loss=1, num_updates=25, lr=1",
    ]
    (tmp_path / "log.txt").write_text("".join(f"2030-01-01 | INFO | {line}\n" for line in lines))
    assert read_curves(tmp_path / "log.txt", "bleu") == {
        "Training loss": ((10, 9.5), (20, 7.5)),
        "Dev loss": ((10, 8),),
        "Dev BLEU-4": ((10, 1.5), (20, 3)),
    }


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([0], [0, 0.2]), ([100, 100], [100, 120]), ([0.31, 0.7], [0.3, 0.4, 0.5, 0.6, 0.7])],
)
def test_an_axis_has_round_ticks_around_any_values(values, ticks):
    assert Axis.from_values(values).ticks == ticks


def test_chinese_scores_have_a_character_level_warning(tmp_path):
    write_report_data_directory(tmp_path, "csl_daily", "zh")
    assert "characters" not in render_report_sections(tmp_path)[0]
    write_manifest(tmp_path / "data/dev.tsv", [Clip(f"dev{n}", "", "", "很冷", "") for n in "01"])
    assert "scores are over characters" in render_report_sections(tmp_path)[0]


def test_clips_with_no_signer_in_view_are_counted(tmp_path):
    write_report_data_directory(tmp_path)
    bodies = {"train0": "0", "dev0": "0.01", "test0": "0.000", "test1": "1", "test9": "0"}
    rows = [(clip, clip[:-1], 100, body, 0, 0, 0) for clip, body in bodies.items()]
    write_table(tmp_path / "dump/pose/detection.tsv", DETECTION_COLUMNS, rows)
    _, dev, test, _ = render_report_sections(tmp_path)
    assert "no signer" not in dev
    assert parse_list_items(test)[2:] == [
        "Clips with no signer in view, which get an empty hypothesis: 1 (33.3 %)."
    ]
    write_table(
        tmp_path / "dump/pose/detection.tsv", DETECTION_COLUMNS, [("a", "dev", 1, "x", 0, 0, 0)]
    )
    with pytest.raises(SltError, match=r"detection\.tsv, line 2: body is 'x'"):
        write_results(tmp_path)


def test_an_experiment_on_other_features_is_left_out_with_their_detections(tmp_path):
    write_report_data_directory(tmp_path)
    write_table(
        tmp_path / "dump/pose/detection.tsv", DETECTION_COLUMNS, [("test0", "test", 9, *"0000")]
    )
    write_decoding_outputs(tmp_path, "stitch_*", HYPOTHESES)
    write_report_data_directory(tmp_path, feats="gloss")
    test = render_report_sections(tmp_path)[2]
    assert test.endswith("has changed: stitch\\_\\*.\n")
    assert "no signer" not in test
    assert "has changed: stitch_*." in (tmp_path / "exp/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--split_by signer, 3.5 %", r"\--split_by signer, 3.5 %"),
        ("# one\n\n## two", r"\# one ## two"),
        ("12. Mai", r"12\. Mai"),
        ("3.5 hours", "3.5 hours"),
        ("<b>*a*</b> [b](c) &amp;", r"\<b\>\*a\*\</b\> \[b\](c) \&amp;"),
        ("__ON__ `x` C:\\dir", r"\_\_ON\_\_ \`x\` C:\\dir"),
    ],
)
def test_list_items_are_escaped(text, expected):
    assert format_bullet_list([text]) == f"- {expected}"


def test_table_cells_are_escaped():
    assert format_markdown_table(["System"], [["a|b_c"]]) == "| System |\n| ------ |\n| a\\|b_c |"
