"""A user's tracker, from stage 2 to `slt translate`."""

import os

import numpy as np
import pytest

from slt_fairseq import Translator, register_tracker
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.media.opening import open_recording
from slt_fairseq.pose.trackers.registry import TRACKERS, create_tracker
from slt_fairseq.text.table import write_table
from tests.footage import write_video
from tests.helpers import get_error_line, run_command, run_slt
from tests.inference.test_translate import pack_random_model

PLUGIN = """
import numpy as np
import slt_fairseq as slt

@slt.register_tracker("pixels")
class PixelTracker:
    def track_frames(self, frames, fps):
        for frame in frames:
            yield 1 + frame.ravel()[: 543 * 4].reshape(543, 4) / 2
"""


def test_a_plugin_tracker_is_identified_by_its_source(tmp_path):
    rows = [(f"{split}.mp4", split, f"day {split}") for split in ("train", "dev", "test")]
    rng = np.random.default_rng(0)
    for name, *_ in rows:
        write_video(tmp_path / name, rng.integers(0, 256, (12, 32, 32, 3), np.uint8))
    table, plugin = tmp_path / "corpus.tsv", tmp_path / "mine.py"
    write_table(table, ["media", "split", "text"], rows)
    plugin.write_text(PLUGIN)
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", tmp_path / "data")
    extract = ["slt", "features", "data", "--plugin", plugin, "--tracker", "pixels"]
    run_command(extract, tmp_path)
    settings = FeatureStore(tmp_path / "dump/pose/train.h5").settings
    assert (settings["tracker"], settings["tracker_plugin"]["name"]) == ("pixels", "mine")
    assert "3 of 3 clips are done already" in run_command(extract, tmp_path).stdout

    model = pack_random_model(tmp_path, tmp_path / "model", "--", "--beam", 1, "--max-len-b", 3)
    with pytest.raises(SltError, match="tracker pixels of plugin mine, which is not loaded"):
        Translator(model).translate(tmp_path / "test.mp4")
    assert Translator(model).translate(rng.uniform(1, 9, (12, 543, 4))).sentences
    translate = ["slt", "translate", "test.mp4", "--model", model, "--plugin", plugin]
    assert run_command(translate, tmp_path).stdout.endswith(os.linesep)

    plugin.write_text(PLUGIN.replace("/ 2", "/ 3"))
    assert "plugin mine has changed" in get_error_line(run_command(translate, tmp_path, ok=False))
    assert "done already" not in run_command(extract, tmp_path).stdout


@pytest.mark.parametrize(
    ("name", "track", "cause"),
    [
        ("shape", lambda frames: [np.ones((33, 3))], r"shape \(543, 4\), got \(33, 3\)"),
        ("none", lambda frames: [], "one array for each frame, got 0"),
        ("few", lambda frames: [np.ones((543, 4)) for _ in frames][1:], "got 2 after 3 frames"),
        ("raises", lambda frames: 1 / 0, "tracker raises failed: ZeroDivisionError"),
    ],
)
def test_invalid_output_is_reported(monkeypatch, name, track, cause):
    for attribute in ("_entries", "_plugins"):
        monkeypatch.setattr(TRACKERS, attribute, dict(getattr(TRACKERS, attribute)))

    @register_tracker(name)
    class InvalidTracker:
        def track_frames(self, frames, fps):
            return track(frames)

    with pytest.raises(SltError, match=cause):
        open_recording(np.zeros((3, 8, 8, 3), np.uint8)).read_landmarks(create_tracker(name))
