"""--glosses: when a recipe runs discovery, and which directories its steps then use."""

from dataclasses import replace
from pathlib import Path

import pytest

from slt_fairseq.corpus.manifest import SPLITS, Clip, read_manifest, write_manifest
from slt_fairseq.discovery.summary import DiscoverySummary
from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.discovered_data import synchronize_manifests
from slt_fairseq.report.gloss_origin import describe_discoveries
from tests.helpers import REPOSITORY_ROOT
from tests.pipeline.step_recorder import record_steps
from tests.pipeline.test_plan import REQUIRED_OPTIONS, build_plan, corpus_directory  # noqa: F401

UNGLOSSED = CorpusStatistics(
    has_train_glosses=False, has_dev_glosses=False, lacks_given_glosses=True
)
CLIPS = [Clip(f"clip{index}", "", "RAIN", "rain", "") for index in range(10)]


@pytest.mark.parametrize(
    ("options", "glossed_counts", "expected"),
    [
        ([], (10, 10), ""),
        ([], (9, 8), ""),
        ([], (7, 10), "data_discovered"),
        ([], (10, 0), "data_discovered"),
        (["--seed", 2], (0, 0), "data_discovered_seed2"),
        (["--glosses", "given"], (0, 0), ""),
        (["--feats", "gloss"], (5, 5), ""),
        (["--glosses", "discovered"], (10, 10), "data_discovered_only"),
    ],
)
def test_discovery_runs_if_many_clips_lack_glosses(options, glossed_counts, expected):
    for split, count in zip(SPLITS, glossed_counts, strict=False):
        clips = CLIPS[:count] + [replace(clip, gloss="") for clip in CLIPS[count:]]
        write_manifest(Path(f"data/{split}.tsv"), clips)
    statistics = CorpusStatistics.from_data_directory(Path("data"))
    assert build_plan(*options, statistics=statistics).paths.discovery == expected


def test_an_option_that_needs_glosses_fails_only_after_discovery_has():
    assert build_plan("--model", "s2g2t", statistics=UNGLOSSED).requirements.recognizer
    failed = replace(UNGLOSSED, discovery_failure="Too few clips.")
    with pytest.raises(SltError, match="s2g2t needs glosses, and none were discovered: Too few"):
        build_plan("--model", "s2g2t", statistics=failed)
    plan = build_plan(statistics=failed)
    assert plan.paths.data == "data" and not plan.experiments[1].preset.sentences


def test_lsat_plans_with_discovered_glosses():
    options = "--corpus_name", "lsat", "--feats", "rgb"
    plan = build_plan(*options, recipe=REPOSITORY_ROOT / "egs/lsat")
    assert plan.requirements.recognizer and plan.runs_recombination
    failed = replace(UNGLOSSED, discovery_failure="Too few clips.")
    plan = build_plan(*options, recipe=REPOSITORY_ROOT / "egs/lsat", statistics=failed)
    assert not plan.requirements.recognizer


@pytest.mark.parametrize("found", [True, False])
def test_later_steps_read_the_discovered_directory_only_if_glosses_were_found(tmp_path, found):
    discovered = tmp_path / "recorded/data_discovered_only"
    DiscoverySummary(found=found, reason="The evidence.").save(discovered)
    for path in (*(discovered / f"{s}.tsv" for s in SPLITS), discovered.parent / "data/test.tsv"):
        write_manifest(path, CLIPS)
    options = ["--glosses", "discovered", "--monolingual", "text.txt", "--model", "s2g2t"]
    steps = record_steps(tmp_path, *REQUIRED_OPTIONS, *options)
    commands = {s[s.index("--folder") + 1]: s[s.index("--") + 1 :] for s in steps}
    assert "--ignore-given" in commands[discovered.name]
    names = ("exp/recognizer{}/ctc", "exp/glosser{}/dev", "dump/recombined/4x{}")
    names += ("dump/synthetic/best", "exp/baseline/pretrain", "exp/best/test", "exp/best/model")
    suffix = "_discovered_only" * found
    for name in names:
        assert {"data", discovered.name}.intersection(commands[name.format(suffix)]) == {
            f"data{suffix}"
        }


def test_a_changed_test_clip_or_media_path_keeps_the_discovered_glosses():
    source, target = Path("data"), Path("data_discovered")
    for split in SPLITS:
        write_manifest(source / f"{split}.tsv", [Clip("a", "", "", "new", "/moved/a.npy")])
        write_manifest(target / f"{split}.tsv", [Clip("a", "", "FOUND", "old", "/a.npy")])
    synchronize_manifests(source, target, keeps_test_glosses=True)
    assert read_manifest(target / "test.tsv") == read_manifest(source / "test.tsv")
    assert read_manifest(target / "train.tsv") == [Clip("a", "", "FOUND", "new", "/moved/a.npy")]


@pytest.mark.parametrize(("found", "expected"), [(True, "Glosses were"), (False, "No glosses")])
def test_reports_give_the_result_of_discovery(found, expected):
    DiscoverySummary(found=found, reason="The evidence.").save(Path("data_discovered"))
    plan = build_plan(
        "--method", "baseline", statistics=replace(UNGLOSSED, has_discovered_glosses=found)
    )
    settings = plan.describe_translator(plan.experiments[0])
    assert settings.data_directory == ("data_discovered" if found else "data")
    note = describe_discoveries(Path(), {"baseline": settings})[0]
    assert note.startswith(expected) and note.endswith("for baseline: The evidence.")
