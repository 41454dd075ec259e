"""`load_workdir`, and the objects that it returns."""

import base64
import html
import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from slt_fairseq import SltError, load_workdir
from slt_fairseq.workdir.step_record import StepRecord
from tests.export.test_export import (
    filter_pairs,
    iterate_exported_samples,
    run_export,
    run_stages,
)
from tests.helpers import run_command, write_toy_corpus
from tests.report.test_report import (
    HYPOTHESES,
    write_decoding_outputs,
    write_report_data_directory,
)
from tests.report.test_report_page import FRAME_COUNT, MARKUP, TAGGED_NAME, write_finished_workdir


def parse_animation(markup):
    """Return the SVG document of the one image in `markup`."""
    (content,) = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)"', markup)
    return ElementTree.fromstring(base64.b64decode(content))


def list_file_states(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_a_split_is_a_sequence_with_lookup_by_id(tmp_path):
    corpus = load_workdir(write_finished_workdir(tmp_path, "gloss")).corpus
    dev = corpus["dev"]
    assert (len(dev), [clip.id for clip in dev[1:]]) == (3, ["dev1", "dev2"])
    assert dev["dev2"] is dev[-1] and "dev2" in dev and dev[0] in dev and "test2" not in dev
    assert (dev[1].glosses, dev[1].signer) == (["RAIN", "SUN"], "signer1")
    assert repr(dev[1]) == "<CorpusClip 'dev1': 'rain and sun on day 1'>"
    assert repr(corpus) == "<WorkdirCorpus (simulated): 4 train, 3 dev, 60 test clips>"
    with pytest.raises(SltError, match="the dev split has no clip with the id 'test2'"):
        dev["test2"]
    with pytest.raises(SltError, match="no split 'valid'; it has train, dev, test"):
        corpus["valid"]


def test_unknown_names_list_the_experiments(tmp_path):
    with pytest.raises(SltError, match="is not a workdir"):
        load_workdir(tmp_path)
    write_report_data_directory(tmp_path)
    assert repr(load_workdir(tmp_path)).endswith(": no experiments>")
    write_decoding_outputs(tmp_path, "baseline", HYPOTHESES)
    result = load_workdir(str(tmp_path))
    assert list(result) == ["baseline"] and result.get("best") is None and "best" not in result
    with pytest.raises(SltError, match=r"it has baseline; did you mean baseline\?$"):
        result["basline"]


def test_scores_are_current_or_raise(tmp_path):
    write_report_data_directory(tmp_path)
    write_decoding_outputs(tmp_path, "baseline", HYPOTHESES)
    write_decoding_outputs(tmp_path, "recognizer", ["MORGEN REGEN NORDRAUM", "SONNE", "KALT"])
    result = load_workdir(tmp_path)
    baseline = result["baseline"]
    assert baseline.settings.method == "baseline" and baseline.get_hypotheses() == HYPOTHESES
    assert baseline.get_scores("dev")["wer"] == pytest.approx(20)
    assert result["recognizer"].get_scores("test")["wer"] == pytest.approx(100 / 6)
    assert ">baseline</td>" in result._repr_html_() and "recognizer" not in result._repr_html_()
    with pytest.raises(SltError, match="split must be dev or test"):
        baseline.get_scores("train")
    with pytest.raises(SltError, match="model is missing; run the recipe through stage 13"):
        _ = baseline.model_directory
    StepRecord(13, [], [], [], finished=True).save(tmp_path / "exp/baseline/model")
    assert baseline.model_directory == tmp_path / "exp/baseline/model"

    write_report_data_directory(tmp_path, lang="en")
    for get_result in baseline.get_scores, baseline.get_hypotheses:
        with pytest.raises(SltError, match="is out of date; run the recipe from --stage 11"):
            get_result("test")
    assert "<table>" not in result._repr_html_() and "changed: baseline." in result._repr_html_()


def test_samples_equal_those_of_the_export(tmp_path):
    write_toy_corpus(tmp_path)
    filter_pairs(run_stages(tmp_path, "imported"), "stitch_glosses", "")
    result, output_directory = load_workdir(tmp_path), run_export(tmp_path, 1002)
    exported = list(iterate_exported_samples(output_directory))
    for index in 0, 1, 1001:
        sample, (row, spans) = result["stitch"].get_sample(index), exported[index]
        assert (sample.text, sample.glosses) == (row["text"], row["gloss"].split())
        assert [(span.clip_id, span.start, span.end) for span in sample.spans] == spans
        assert np.array_equal(sample.features, np.load(output_directory / row["media"]))
        assert result["stitch_glosses"].get_sample(index).text == row["text"]
    with pytest.raises(SltError, match="index must be 0 or more, got -1"):
        result["stitch"].get_sample(-1)


@pytest.mark.parametrize(
    ("feats", "frame_shape", "dtype"),
    [("pose", (357,), "float32"), ("imported", (357,), "float32"), ("rgb", (8, 8, 3), "uint8")],
)
def test_clips_and_samples_display_an_escaped_animation(tmp_path, feats, frame_shape, dtype):
    result = load_workdir(write_finished_workdir(tmp_path, feats))
    clip = result.corpus["train"][0]
    assert (clip.features.shape, clip.features.dtype) == ((FRAME_COUNT, *frame_shape), dtype)
    (sample,) = (s for s in map(result[TAGGED_NAME].get_sample, range(2)) if s.text == MARKUP)
    assert len(sample.features) == sum(span.end - span.start for span in sample.spans)
    for item in clip, sample:
        markup = item._repr_html_()
        assert MARKUP in html.unescape(markup) and markup.count("<img") == 1
        assert "<script" not in markup and "<b>" not in markup
        animation = parse_animation(markup)
        assert {"RAIN", "<b>SUN"} <= {text.text for text in animation.iterfind(".//{*}text")}
        assert animation.find(".//{*}animate") is not None
    assert "<i>" not in result._repr_html_() and "is simulated" in result._repr_html_()


def test_gloss_features_give_clips_and_samples_without_frames(tmp_path):
    result = load_workdir(write_finished_workdir(tmp_path, "gloss"))
    for item in result.corpus["train"][1], result[TAGGED_NAME].get_sample(0):
        assert item.features is None and "RAIN" in item._repr_html_()


def test_missing_samples_and_features_name_their_cause(tmp_path):
    shutil.rmtree(write_finished_workdir(tmp_path, "pose") / "dump")
    result = load_workdir(tmp_path)
    with pytest.raises(SltError, match="baseline has no synthetic samples"):
        result["baseline"].get_sample(0)
    with pytest.raises(SltError, match="dump/pairs is missing; run the recipe through stage 6"):
        result[TAGGED_NAME].get_sample(0)
    with pytest.raises(SltError, match=r"train\.h5 does not exist"):
        _ = result.corpus["train"][0].features
    assert "No features to show" in result.corpus["train"][0]._repr_html_()
    assert result[TAGGED_NAME].get_scores("test")["bleu4"] == 100


def test_reading_writes_nothing_prints_nothing_and_needs_no_torch(tmp_path):
    file_states = list_file_states(write_finished_workdir(tmp_path, "pose"))
    program = """
import sys
sys.modules.update(torch=None, fairseq=None, av=None)
from slt_fairseq import load_workdir
result = load_workdir(sys.argv[1])
result[sys.argv[2]].get_scores("test")
for item in result, result.corpus["train"][0], result[sys.argv[2]].get_sample(0):
    item._repr_html_()
"""
    process = run_command([sys.executable, "-c", program, tmp_path, TAGGED_NAME])
    assert process.stdout + process.stderr == "" and list_file_states(tmp_path) == file_states
