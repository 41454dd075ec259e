import pytest
from PIL import Image

from slt_fairseq.corpus.media_paths import list_frame_files
from slt_fairseq.errors import SltError
from slt_fairseq.media.opening import open_video


def write_images(directory, names):
    for index, name in enumerate(names.split()):
        Image.new("L", (2, 2), index).save(directory / name, "PNG")
    return directory


@pytest.mark.parametrize(
    ("frames", "unrelated_names"),
    [
        ("images0001.png images0002.png images0003.png", "cover.jpg images0001_copy.png"),
        ("1.png 2.png 10.png", "thumb1.png"),
        ("000.png 002.png 004.png", ""),
        ("000000.png 000033.png 000067.png", ""),
        ("0.png 0.04.png 0.1.png 0.12.png 1.png", ""),
        ("09-00-58.png 09-00-59.png 09-01-00.png", ""),
        ("only.png", ""),
    ],
)
def test_only_names_of_the_majority_pattern_are_frames(tmp_path, frames, unrelated_names):
    video = open_video(write_images(tmp_path, f"{frames} {unrelated_names}"))
    assert [frame[0, 0, 0] for frame in video.iterate_frames()] == list(range(len(frames.split())))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("f_08.png f_09.png f_12.png", "lacks the frames between f_09.png and f_12.png"),
        ("c2_000.jpg c2_002.jpg c2_003.jpg", "lacks the frames between c2_000.jpg and c2_002.jpg"),
        ("rgb1.png rgb2.png depth1.png depth2.png", "no single series .* depth1.png and rgb1.png"),
        ("1.png 1.jpg 2.png 2.jpg", "no single series .* 1.jpg and 1.png"),
    ],
)
def test_gaps_and_mixed_series_are_rejected(tmp_path, names, cause):
    # Listing must not fail: stage 2 hashes all directories before it decodes any.
    assert len(list_frame_files(write_images(tmp_path, names))) == len(names.split())
    with pytest.raises(SltError, match=cause):
        open_video(tmp_path)
