"""The media types that stage 1 accepts, finds by --media, and refuses."""

from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.media_paths import MEDIA_SUFFIXES
from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.prepare_data import PrepareOptions, prepare_data
from slt_fairseq.text.table import write_table
from tests.footage import write_frames, write_video

FRAMES = np.zeros((3, 16, 16, 3), np.uint8)


def prepare_clips(directory, suffix=None):
    """Return the media names of a table that lists them with `suffix`, or else uses --media."""
    columns = ["id", "split", "text", "media"][: 3 if suffix is None else 4]
    rows = [[split, split, "a b", f"clips/{split}{suffix}"][: len(columns)] for split in SPLITS]
    write_table(table := directory / "corpus.tsv", columns, rows)
    media = directory / "clips" if suffix is None else None
    data = prepare_data(
        PrepareOptions(corpus=table, output=directory / "data", lang="en", media=media)
    )
    return [Path(clip.media).name for split in SPLITS for clip in data.read_clips(split)]


def write_placeholders(directory, suffix):
    (directory / "clips").mkdir(exist_ok=True)
    for split in SPLITS:
        (directory / f"clips/{split}{suffix}").write_text(split)


@pytest.mark.parametrize("suffix", [*MEDIA_SUFFIXES, ".GIF"])
def test_media_option_finds_what_a_column_accepts(tmp_path, suffix):
    write_placeholders(tmp_path, suffix)
    write_placeholders(tmp_path, ".jpg")  # thumbnails
    expected = [split + suffix for split in SPLITS]
    assert prepare_clips(tmp_path) == prepare_clips(tmp_path, suffix) == expected


@pytest.mark.parametrize("suffix", ["", ".video"])
def test_video_with_an_unknown_suffix(tmp_path, suffix):
    for index, split in enumerate(SPLITS):
        path = write_video(tmp_path / f"clips/{split}.mp4", FRAMES + index)
        path.rename(path.with_suffix(suffix))
    write_placeholders(tmp_path, ".txt")
    expected = [split + suffix for split in SPLITS]
    assert prepare_clips(tmp_path) == prepare_clips(tmp_path, suffix) == expected


def test_previews_do_not_hide_other_media(tmp_path):
    write_placeholders(tmp_path, ".gif")
    (tmp_path / "clips/dev.mp4").write_text("video")
    write_frames(tmp_path / "clips/test", FRAMES)
    (tmp_path / "clips/test/preview.gif").touch()
    assert prepare_clips(tmp_path) == ["train.gif", "dev.mp4", "test"]


@pytest.mark.parametrize("suffix", [".npz", ".json", ".png", ".wav", ".h5", ""])
def test_unsupported_media_are_refused_by_name(tmp_path, suffix):
    write_placeholders(tmp_path, suffix)
    with pytest.raises(SltError, match=rf"train{suffix} \(clip train\) is a.* unsupported type"):
        prepare_clips(tmp_path, suffix)
    assert not (tmp_path / "data").exists()
