"""Input beyond the limits of docs/limits.md gives one error line, under a memory limit."""

import gzip
import pickle
import re
import resource
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.media.opening import open_recording, open_video
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.text import limits
from slt_fairseq.text.table import read_lines, read_table, write_table
from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_fairseq_command,
    run_slt,
)

MEMORY_HEADROOM = 400 << 20  # bytes of address space, beyond what this process has already
GB = 10**9
POSE_FRAME_BYTES = 543 * 16  # bytes


@pytest.fixture
def call_with_memory_limit():
    """A function that calls its argument under RLIMIT_AS."""
    for module in ("video_file", "frame_directory"):  # their libraries take address space too
        __import__(f"slt_fairseq.media.{module}")

    def call(function, *args, headroom=MEMORY_HEADROOM, **options):
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + headroom, before[1]))
        try:
            return function(*args, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)

    return call


@pytest.fixture
def get_error_line(call_with_memory_limit, capsys, tmp_path, monkeypatch):
    """A function that runs an slt command under the memory limit, and returns its error line."""
    monkeypatch.chdir(tmp_path)

    def call(command, **options):
        capsys.readouterr()
        assert call_with_memory_limit(main, command.split(), **options) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call


def write_sparse_file(path, start, size):
    """Write a sparse file of `size` bytes: `start`, then zeros."""
    with Path(path).open("wb") as file:
        file.write(start)
        file.truncate(size)


def prepare_with_clip(directory, media, *times):
    """Prepare a corpus of the clip `big` with `media`, and three small arrays."""
    rows = [("big", "train", "rain", media, *(times or ("", "")))]
    for n, split in enumerate(["train", "dev", "test"]):
        shape = (543, 3) if media.endswith(".pose") else (2,)
        np.save(directory / f"{n}.npy", np.random.default_rng(n).random((5, *shape)))
        rows.append((n, split, "sun", f"{n}.npy", "", ""))
    write_table(directory / "t.tsv", ["id", "split", "text", "media", "start", "end"], rows)
    run_slt(
        "prepare", "--corpus", directory / "t.tsv", "--lang", "en", "--output", directory / "data"
    )


def write_pose_file(path, frames, fps):
    """Write a sparse .pose file: three frames of a signer, then zeros."""
    data = np.random.default_rng(0).uniform(0.5, 1, (3, 543, 4)).astype(np.float32)
    write_pose(path, PoseTrack(data, fps, 1, 1))
    header = path.read_bytes()[: -3 * POSE_FRAME_BYTES - 6] + struct.pack("<IH", frames, 1)
    write_sparse_file(path, header, len(header) + frames * POSE_FRAME_BYTES)


def test_the_memory_limit_is_enforced(call_with_memory_limit):
    with pytest.raises(MemoryError):
        call_with_memory_limit(bytearray, GB)


def test_the_page_states_each_limit():
    page = (REPOSITORY_ROOT / "docs/limits.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper() and name != "MAX_PIXELS":
            assert re.search(rf"(?<![\d,]){value:,}(?!,?\d)", page), name


PREPARE = "prepare --corpus big.tsv --lang en --output out"
SCORE = "score --hyp big.tsv --ref big.tsv --lang zh"
LINE = "line 2: over 100,000 characters"


@pytest.mark.parametrize(
    "name, size, command, cause",
    [
        ("big.tsv", GB, PREPARE, LINE),
        ("big.tsv", 2 * GB, PREPARE, "has 2,000 MB, and the limit for such a file is 1,000 MB"),
        ("big.tsv", GB, SCORE, LINE),
        ("big.srt", GB // 10, "table big.srt --output out", LINE),
        ("big.vtt", GB, "table big.vtt --output out", "limit for such a file is 100 MB"),
        ("big.eaf", GB, "table big.eaf --output out", "limit for such a file is 100 MB"),
    ],
)
def test_text_files(get_error_line, name, size, command, cause):
    write_sparse_file(name, b"id,text,media\n", size)
    Path("big.mp4").touch()
    line = get_error_line(command)
    assert name in line and cause in line


def test_monolingual_text_has_no_limit_on_its_size(workdir, get_error_line):
    write_sparse_file("big.txt", b"1\tsun\n", 5 * GB)
    assert LINE in get_error_line("select data --monolingual big.txt --output out")


def test_a_line_at_the_limit_is_read(tmp_path):
    (tmp_path / "t").write_bytes(b"\r\n".join([b"a" * limits.MAX_LINE_LENGTH] * 2))
    assert [len(line.strip()) for line in read_lines(tmp_path / "t")] == [
        limits.MAX_LINE_LENGTH
    ] * 2


def test_a_transcript_is_not_scored_as_a_sentence(get_error_line):
    write_table(Path("big.tsv"), ["id", "text"], [("a", "雨" * 90_000)])
    assert "big.tsv, line 2: text has over 10,000 characters" in get_error_line(SCORE)


def test_clips_with_overlong_labels_are_rejected_and_listed(tmp_path):
    rows = [(split, split, "A", "a") for split in ("train", "dev", "test")] + [
        ("longest", "train", "A " * 500, "a" * 2000),
        ("text", "train", "A", "a" * 2001),
        ("gloss", "dev", "A " * 501, "a"),
    ]
    write_table(tmp_path / "t", ["id", "split", "gloss", "text"], rows)
    run_slt(
        "prepare", "--corpus", tmp_path / "t", "--lang=en", "--feats=gloss", "--output", tmp_path
    )
    assert [(r["id"], r["reason"]) for r in read_table(tmp_path / "rejected.tsv", ["id"])] == [
        ("text", "a translation of 2,001 characters; the limit is 2,000"),
        ("gloss", "501 glosses; the limit is 500"),
    ]
    assert [clip.id for clip in DataDirectory(tmp_path).read_clips("train")] == ["train", "longest"]


def test_one_huge_word_does_not_reach_back_translation(workdir):
    valid_sentence = "sun and sun and sun"
    (workdir / "t").write_text(f"{valid_sentence}\n{valid_sentence}{'s' * 50_000}\n")
    run_slt("select", workdir / "data", "--monolingual", workdir / "t", "--output", workdir / "out")
    assert (workdir / "out/sentences.txt").read_text() == f"{valid_sentence}\n"


@pytest.mark.parametrize(
    "shape, cause",
    [
        ((50_001, 5000), "has 50,001 frames; the limit is 50,000"),
        ((2, 10**8), "the limit is 1,000,000 values a frame"),
        ((251, 10**6), "250,000,000 a clip"),
    ],
)
def test_arrays(get_error_line, tmp_path, shape, cause):
    np.lib.format.open_memmap("big.npy", "w+", np.uint8, shape)
    prepare_with_clip(tmp_path, "big.npy")
    line = get_error_line("features data")
    assert "big.npy (clip big)" in line and cause in line


@pytest.mark.parametrize(
    "layout, cause",
    [
        ({"shape": (10**9, 2172)}, "has 1,000,000,000 frames"),
        ({"shape": (100, 10**9)}, "values a frame"),
        ({"shape": (9, 9), "maxshape": (None, 9), "chunks": (10**8, 9)}, "has chunks of over"),
    ],
)
def test_compressed_hdf5(call_with_memory_limit, tmp_path, layout, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", dtype="f4", compression="gzip", **layout)
    clip = Clip("a", "", "", "", str(tmp_path / "a.h5"), part="a")
    with pytest.raises(SltError, match=cause):
        call_with_memory_limit(open_recording, clip)


def test_a_gzipped_pickle(get_error_line, tmp_path):
    start = pickle.PROTO + b"\4" + pickle.BINBYTES + struct.pack("<I", 10**7)
    part = gzip.compress(start[2:] + bytes(10**7))
    Path("big.pkl").write_bytes(gzip.compress(start[:2]) + part * 100)
    prepare_with_clip(tmp_path, "big.pkl")
    assert "unpacks to over 100 times its size" in get_error_line("features data")


def test_npz_is_not_unpacked(get_error_line, tmp_path):
    write_table(Path("t"), ["media", "text"], [(f"{n}.npz", "a") for n in range(3)])
    for n in range(3):
        np.savez_compressed(f"{n}.npz", np.full((3, 2), n))
    error_line = get_error_line("prepare --corpus t --lang en --feats imported --output data")
    assert "is a .npz file of an unsupported type" in error_line


@pytest.mark.parametrize(
    "frames, fps, cause",
    [
        (50_001, 25, "has 50,001 frames; the limit is 50,000"),
        (3, 1e-6, "gives its frame rate as 1e-06"),
        (50, 1000, "gives its frame rate as 1000"),
        (1000, 0.125, "has 200,000 frames at 25 a second"),
    ],
)
def test_pose_files(get_error_line, tmp_path, frames, fps, cause):
    write_pose_file(tmp_path / "big.pose", frames, fps)
    prepare_with_clip(tmp_path, "big.pose")
    assert cause in get_error_line(
        "features data", headroom=frames * POSE_FRAME_BYTES + MEMORY_HEADROOM // 2
    )


@pytest.mark.parametrize("start", [0, 2200])
@pytest.mark.parametrize("media", ["long.npy", "long.pose"])
def test_the_limit_is_on_a_clip_and_not_on_its_recording(
    call_with_memory_limit, tmp_path, media, start
):
    whole = np.arange(120_000, dtype=np.float32).reshape(-1, 2)
    np.save(tmp_path / "long.npy", whole)
    write_pose_file(tmp_path / "long.pose", 60_000, 25)
    prepare_with_clip(tmp_path, media, start, start + 1)
    call_with_memory_limit(
        run_slt,
        "features",
        tmp_path / "data",
        headroom=60_000 * POSE_FRAME_BYTES + MEMORY_HEADROOM // 2,
    )
    store = FeatureStore(DataDirectory(tmp_path / "data").get_store_path("train"))
    assert store.n_frames.tolist() == [25, 5]
    assert media == "long.pose" or np.array_equal(store.rows[:25], whole[25 * start :][:25])


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_images(call_with_memory_limit, tmp_path, side):
    def build_png_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = build_png_chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + build_png_chunk(b"IDAT"))
    with pytest.raises(SltError, match=r"1\.png .* limit is 8K"):
        call_with_memory_limit(open_video, tmp_path)


def test_video(call_with_memory_limit, tmp_path):
    from tests.footage import write_video

    frames = np.zeros((2, 48, 80, 3), np.uint8)
    path = write_video(tmp_path / "a.avi", frames, codec="mjpeg", pix_fmt="yuvj444p")
    content = path.read_bytes()
    for form, size in ((">HH", (48, 80)), ("<II", (80, 48))):  # the JPEGs' size, and the header's
        content = content.replace(struct.pack(form, *size), struct.pack(form, 16_000, 16_000))
    path.write_bytes(content)
    with pytest.raises(SltError, match=r"16000x16000 pixels, and the limit is 8K"):
        call_with_memory_limit(open_video, path)


def test_a_recipe_shows_how_many_clips_were_shortened(workdir, capfd, monkeypatch):
    from slt_fairseq.pipeline.steps.process import run_logged_command

    monkeypatch.chdir(workdir)
    monkeypatch.setenv("PATH", SUBPROCESS_ENV["PATH"])
    flags = f"{TRANSLATION_FLAGS} --max-frames 30 --max-update 1 --disable-validation --no-save"
    run_logged_command(build_fairseq_command("train", flags), workdir / "log.txt")
    long_count = (FeatureStore(DataDirectory("data").get_store_path("train")).n_frames > 30).sum()
    assert (
        f"    shortened to 30 frames: {long_count} training clips (clip" in capfd.readouterr().out
    )
