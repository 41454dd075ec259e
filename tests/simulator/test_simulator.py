import csv
import os
import random
import subprocess
import sys
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.files.ownership import INDEX_NAME
from slt_fairseq.simulator import Simulator, corpus_writer, language, signs, skeleton
from slt_fairseq.text.table import read_table

SENTENCE = ["YESTERDAY", "BOOK", "RED", "TEACHER", "BUY"]
SMALL_CORPUS_FLAGS = ["--train", 24, "--dev", 4, "--test", 6, "--pairs", 50, "--monolingual", 40]
LEFT_HAND, RIGHT_HAND, LEFT_WRIST, RIGHT_WRIST = 33, 54, 15, 16


def run_simulate(output, *options):
    return main(["simulate", "--output", str(output), *map(str, options)])


def simulate_table(tmp_path, text, output="out"):
    (tmp_path / "table.tsv").write_text(text, encoding="utf-8")
    return run_simulate(tmp_path / output, "--table", tmp_path / "table.tsv")


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def read_file_contents(root):
    paths = (path for path in root.rglob("*") if path.is_file() and path.name != INDEX_NAME)
    return {path.relative_to(root): path.read_bytes() for path in paths}


def generate_poses(difficulty, count=60):
    simulator = Simulator(3, difficulty)
    return [
        simulator.perform(glosses, f"s{index % 4}", str(index))[0].astype(float)
        for index, glosses in enumerate(islice(language.generate_gloss_sequences(3, "test"), count))
    ]


def compute_distances(poses, a, b):
    return np.linalg.norm(poses[:, a, :2] - poses[:, b, :2], axis=-1)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    output = tmp_path_factory.mktemp("corpus")
    assert run_simulate(output, *SMALL_CORPUS_FLAGS, "--signers", 3) == 0
    return output


def test_points_follow_holistic_order():
    poses = np.concatenate(generate_poses(0))
    x, y, presence = poses.T
    # The signer's left (odd indices from 11 on) is on the image's right, and y points down.
    for left, right in [(2, 5), (7, 8), (9, 10), (11, 12), (23, 24), (25, 26), (31, 32)]:
        assert (x[left] > x[right]).all()
    assert (np.diff(y[[2, 0, 9, 11, 23, 25, 27, 31]], axis=0) > 0).all()
    assert x[13].mean() > x[11].mean() and x[14].mean() < x[12].mean()
    for hand, wrist in [(LEFT_HAND, LEFT_WRIST), (RIGHT_HAND, RIGHT_WRIST)]:
        # The body repeats each hand's wrist, little finger, index finger and thumb.
        repeated = poses[:, [hand, hand + 17, hand + 5, hand + 3]]
        np.testing.assert_array_equal(poses[:, wrist:23:2], repeated)
    assert not presence[25:33].any() and presence[:25].all() and presence[33:].all()


def test_raised_open_palms_have_their_thumbs_inward():
    sign = signs.SignParameters("shoulder", "down", "palm out", ("spread", "spread"), "mirrored", 9)
    x, y = skeleton.compute_landmarks(sign.compute_postures(), skeleton.BodyGeometry()).T
    tips = np.array([4, 8, 12, 16, 20])
    assert (np.diff(x[LEFT_HAND + tips], axis=0) > 0).all()
    assert (np.diff(x[RIGHT_HAND + tips], axis=0) < 0).all()
    assert (np.diff(y[RIGHT_HAND + np.array([0, 9, 10, 11, 12])], axis=0) < 0).all()


def test_limbs_keep_human_lengths_and_speeds():
    for poses in generate_poses(0):
        width = compute_distances(poses, 11, 12).mean()
        for a, b, max_length in [(11, 13, 0.95), (13, 15, 0.85), (12, 14, 0.95), (14, 16, 0.85)]:
            assert compute_distances(poses, a, b).max() < max_length * width
        assert compute_distances(poses, RIGHT_HAND, RIGHT_HAND + 12).max() < 0.65 * width
        assert np.abs(np.diff(poses[..., :2], axis=0)).max() < 0.6 * width


def test_points_that_are_present_lie_in_the_image():
    poses = np.concatenate(generate_poses(1))
    visible_points = poses[poses[..., 2] == 1][:, :2]
    assert visible_points.min() > 0 and visible_points.max() < 1


@pytest.mark.parametrize("seed", range(6))
def test_any_glosses_fit_any_length(seed):
    rng = random.Random(seed)
    simulator = Simulator(seed, difficulty=seed)
    for _ in range(25):
        glosses = rng.choices(["A", "b+", "雨", "loc-NORD", "__ON__"], k=rng.randint(1, 12))
        extra_frames = rng.choice([None, 0, 1, rng.randint(2, 30), rng.randint(30, 600)])
        n_frames = None if extra_frames is None else len(glosses) + extra_frames
        poses, spans = simulator.perform(glosses, "ann", "clip", n_frames)
        assert poses.shape == (n_frames or len(poses), 75, 3) and poses.dtype == np.float16
        assert np.isfinite(poses).all() and np.isin(poses[..., 2], [0, 1]).all()
        assert spans.shape == (len(glosses), 2) and (spans[:, 0] < spans[:, 1]).all()
        assert (np.diff([0, *spans.ravel(), len(poses)]) >= 0).all()


@pytest.mark.parametrize(("glosses", "n_frames"), [([], None), (["A", "B"], 1)])
def test_too_few_glosses_or_frames_are_rejected(glosses, n_frames):
    with pytest.raises(ValueError, match="a frame for each"):
        Simulator().perform(glosses, "ann", "clip", n_frames)


def test_a_long_clip_is_padded_with_rest():
    _, spans = Simulator().perform(["BOOK"], "ann", "clip", 500)
    assert spans[0, 1] - spans[0, 0] < 35 and 150 < spans[0, 0] < 350


def test_boundaries_mark_the_frames_of_the_sign():
    # When a downward sign is repeated, the wrist falls in each sign and rises between them.
    gloss = next(
        gloss
        for gloss in map(str, range(1000))
        if (
            signs.sample_sign_parameters(gloss, 1).movement,
            signs.sample_sign_parameters(gloss, 1).location,
        )
        == ("down", "front")
    )
    poses, spans = Simulator(1, 0).perform([gloss] * 4, "ann", "clip")
    falling = np.diff(poses[:, RIGHT_WRIST, 1]) > 0
    for start, end in spans[1:-1]:
        assert falling[start + 2 : end - 3].all() and not falling[[start - 1, end - 1]].any()


def test_clips_start_and_end_at_rest():
    for poses in generate_poses(0, count=20):
        below_shoulders = poses[[0, -1], 15:17, 1] - poses[0, 11, 1]
        assert (below_shoulders > compute_distances(poses, 11, 12)[0]).all()


def iterate_glosses_at(location):
    candidates = (
        (gloss, signs.sample_sign_parameters(gloss, 1)) for gloss in map(str, range(1000))
    )
    return (gloss for gloss, sign in candidates if sign.location == location)


def test_coarticulation_shifts_a_sign_toward_its_neighbours():
    high, low, middle = (
        next(iterate_glosses_at(location)) for location in ("temple", "belly", "chest")
    )
    simulator = Simulator(1, 0)

    def compute_wrist_heights(before, after):
        heights = []
        for clip_index in range(10):
            poses, spans = simulator.perform([before, middle, after], "ann", str(clip_index))
            start, end = spans[1]
            heights.append(poses[[start, (start + end) // 2, end - 1], RIGHT_WRIST, 1])
        return np.mean(heights, axis=0, dtype=float)

    at_start, in_middle, at_end = compute_wrist_heights(low, high) - compute_wrist_heights(
        high, low
    )
    assert at_start > 0.03 and at_end < -0.03 and abs(in_middle) < 0.015


def test_transitions_take_longer_over_a_distance():
    simulator = Simulator(1, 0)
    first, *near = islice(iterate_glosses_at("temple"), 11)

    def compute_transition_length(glosses):
        spans = [simulator.perform([first, gloss], "ann", "clip")[1] for gloss in glosses]
        return np.mean([span[1, 0] - span[0, 1] for span in spans])

    assert (
        compute_transition_length(islice(iterate_glosses_at("belly"), 10))
        > compute_transition_length(near) + 0.5
    )


def test_hand_dropout_occurs_in_bursts_and_increases_with_speed():
    clips = generate_poses(1, count=200)
    poses = np.concatenate(clips)
    for hand, wrist in [(LEFT_HAND, LEFT_WRIST), (RIGHT_HAND, RIGHT_WRIST)]:
        dropout = poses[:, hand, 2] == 0
        assert 0.02 < dropout.mean() < 0.15
        assert (poses[:, hand : hand + 21, 2] == ~dropout[:, None]).all()
        assert (poses[dropout, hand : hand + 21, :2] == poses[dropout, wrist, None, :2]).all()
        is_burst_start = dropout[1:] & ~dropout[:-1]
        assert dropout.sum() / is_burst_start.sum() > 2.5
        speed = np.linalg.norm(np.diff(poses[:, wrist, :2], axis=0), axis=-1)
        assert np.median(speed[is_burst_start]) > 1.3 * np.median(speed)


def test_difficulty_increases_jitter_and_hand_dropout():
    jitter, dropout = [], []
    for difficulty in (0, 1, 3):
        poses = generate_poses(difficulty, count=20)
        jitter.append(np.mean([compute_distances(clip, 11, 12).std() for clip in poses]))
        dropout.append(np.mean([1 - clip[:, RIGHT_HAND, 2].mean() for clip in poses]))
    assert dropout[0] == 0 and dropout == sorted(set(dropout)) and jitter == sorted(set(jitter))


def test_signers_differ_more_than_one_signers_performances():
    simulator = Simulator()

    def measure_clip(signer, clip_index):
        poses = simulator.perform(SENTENCE, signer, str(clip_index))[0].astype(float)
        return len(poses), compute_distances(poses, 11, 12).mean(), *poses[:, 0, :2].mean(axis=0)

    measured = np.array(
        [[measure_clip(signer, clip_index) for clip_index in range(6)] for signer in "abcdef"]
    )
    within, between = measured.std(axis=1).mean(axis=0), measured.mean(axis=1).std(axis=0)
    assert (within > 0).all() and (between > 1.5 * within).all()


def test_the_inventory_makes_minimal_pairs():
    parameter_names = ("location", "movement", "orientation", "handshapes", "hands")
    lexicon = [signs.sample_sign_parameters(f"G{index}", 1) for index in range(150)]
    differences = [
        sum(
            getattr(a, parameter_name) != getattr(b, parameter_name)
            for parameter_name in parameter_names
        )
        for a, b in combinations(lexicon, 2)
    ]
    assert differences.count(1) > 5 and np.median(differences) >= 4
    assert lexicon != [signs.sample_sign_parameters(f"G{index}", 2) for index in range(150)]


@pytest.mark.parametrize(
    ("gloss", "text"),
    [
        ("APPLE I EAT", "i eat an apple"),
        ("HOME CAR OLD MOTHER WASH", "my mother washes an old car at home"),
        ("YESTERDAY BOX RED TWO CHILD BUY", "the child bought two red boxes yesterday"),
        ("TOMORROW DOG WE FEED MUST NOT", "we will not have to feed the dog tomorrow"),
        ("LETTER DOCTOR WRITE WANT WHY", "why does the doctor want to write the letter"),
        ("YESTERDAY KEY THEY LOSE WHERE", "where did they lose the key yesterday"),
    ],
)
def test_translation(gloss, text):
    assert language.translate_glosses(gloss.split()) == text


def test_the_language_is_large_uneven_and_ordered_unlike_english():
    sequences = list(islice(language.generate_gloss_sequences(1, "test"), 5000))
    texts = [language.translate_glosses(glosses) for glosses in sequences]
    assert len(set(sequences)) == len(set(texts)) == 5000
    assert {len(glosses) for glosses in sequences} == set(range(3, 8))
    assert {len(text.split()) for text in texts} == set(range(5, 13))
    counts = [sum(gloss in glosses for glosses in sequences) for gloss in language.GLOSSES]
    assert max(counts) > 10 * min(counts) > 0
    in_order = []
    for glosses, text in zip(sequences, texts, strict=True):
        words = text.upper().split()
        word_indices = [words.index(gloss) for gloss in glosses if gloss in words]
        in_order += [a < b for a, b in combinations(word_indices, 2)]
    assert np.mean(in_order) < 0.4


def test_corpus_files(corpus):
    clips, boundaries = read_rows(corpus / "corpus.tsv"), read_rows(corpus / "boundaries.tsv")
    assert list(clips[0]) == ["id", "split", "signer", "gloss", "text", "media"]
    assert [clip["split"] for clip in clips] == ["train"] * 24 + ["dev"] * 4 + ["test"] * 6
    assert len({clip["signer"] for clip in clips}) == 3
    for clip in clips:
        glosses = clip["gloss"].split()
        poses, spans = Simulator().perform(glosses, clip["signer"], clip["id"])
        np.testing.assert_array_equal(np.load(corpus / clip["media"]), poses)
        clip_boundaries = [row for row in boundaries if row["id"] == clip["id"]]
        assert [row["gloss"] for row in clip_boundaries] == glosses
        assert [[int(row["start"]), int(row["end"])] for row in clip_boundaries] == spans.tolist()
    metadata = corpus_writer.SIMULATION_FORMAT.read_json(corpus / "simulated.json")
    assert (metadata["seed"], metadata["difficulty"], metadata["train"]) == (1, 1.0, 24)


def test_no_sentence_repeats_and_pairs_use_trained_signs(corpus):
    clips, pairs = read_rows(corpus / "corpus.tsv"), read_rows(corpus / "pairs.tsv")
    assert len({row["text"] for row in clips + pairs}) == len(clips) + 50
    assert all(
        row["text"] == language.translate_glosses(row["gloss"].split()) for row in clips + pairs
    )
    train_glosses = {
        gloss for row in clips if row["split"] == "train" for gloss in row["gloss"].split()
    }
    assert {gloss for row in pairs for gloss in row["gloss"].split()} <= train_glosses
    assert train_glosses != set(language.GLOSSES)


def test_monolingual_sentences_are_new_and_change_nothing_else(corpus, tmp_path):
    texts = (corpus / "monolingual.txt").read_text().splitlines()
    assert len(set(texts) - {row["text"] for row in read_rows(corpus / "corpus.tsv")}) == 40
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3, "--monolingual", 0) == 0
    changed = read_file_contents(tmp_path).items() - read_file_contents(corpus).items()
    assert {path.name for path, _ in changed} == {"monolingual.txt", "simulated.json"}


def test_another_process_writes_the_same_bytes(corpus, tmp_path):
    command = "from slt_fairseq.cli.main import main; raise SystemExit(main())"
    options = ["simulate", "--output", tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", command, *map(str, options)], env=environment, check=True)
    assert read_file_contents(tmp_path) == read_file_contents(corpus)


def test_dev_and_test_change_with_the_seed_and_not_with_train(corpus, tmp_path):
    def read_held_out_clips(root):
        clips = [row for row in read_rows(root / "corpus.tsv") if row["split"] != "train"]
        return [(row, (root / row["media"]).read_bytes()) for row in clips]

    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3, "--train", 30) == 0
    assert read_held_out_clips(tmp_path) == read_held_out_clips(corpus)
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3, "--seed", 2) == 0
    assert read_held_out_clips(tmp_path) != read_held_out_clips(corpus)


def test_table_cells_are_preserved(tmp_path):
    table = "ID,gloss,n_frames,signer,split,text\na,雨  B,16.0,ann,dev,Es regnet.\nb,B,,,,\n"
    assert simulate_table(tmp_path, table) == 0
    first, second = read_rows(tmp_path / "out/corpus.tsv")
    assert list(first.values())[:5] == ["a", "dev", "ann", "雨 B", "Es regnet."]
    assert len(np.load(tmp_path / "out" / first["media"])) == 16
    assert second["signer"] and not second["split"]
    assert not (tmp_path / "out/pairs.tsv").exists()


@pytest.fixture
def manifests(tmp_path):
    (tmp_path / "train.tsv").write_text("id\tgloss\n01May_heute-1\tA B\n")
    (tmp_path / "dev.tsv").write_text("id\tgloss\tn_frames\nb\tB\t9\n")
    tables = [tmp_path / "train.tsv", tmp_path / "dev.tsv"]
    return ["--table", *tables, "--lengths", tmp_path / "lengths.csv"]


def test_manifests_with_a_table_of_lengths(tmp_path, manifests):
    (tmp_path / "lengths.csv").write_text("id,n_frames\nb,12\nother,5\n01May_heute-1,30\n")
    assert run_simulate(tmp_path / "out", *manifests) == 0
    assert [
        (row["split"], row["media"], len(np.load(tmp_path / "out" / row["media"])))
        for row in read_rows(tmp_path / "out/corpus.tsv")
    ] == [("train", "clips/01May_heute-1.sim.npy", 30), ("dev", "clips/b.sim.npy", 12)]


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ("b,12", "gives no n_frames for 01May_heute-1"),
        ("b,12\nb,13", "line 3: the id b has another length on line 2"),
        ("b,12\n01May_heute-1,1", "line 3: n_frames is 1, but each of 2 glosses"),
    ],
)
def test_bad_lengths(tmp_path, manifests, capsys, lengths, cause):
    (tmp_path / "lengths.csv").write_text(f"id,n_frames\n{lengths}\n")
    assert run_simulate(tmp_path / "out", *manifests) == 1
    assert cause in capsys.readouterr().err


def test_two_tables_cannot_share_an_id(tmp_path, manifests, capsys):
    (tmp_path / "test.tsv").write_text("id\tgloss\nb\tC\n")
    assert run_simulate(tmp_path / "out", *manifests, "--table", tmp_path / "test.tsv") == 1
    assert "test.tsv both list b" in capsys.readouterr().err


def test_a_table_without_lengths_is_reported(tmp_path, capsys):
    assert simulate_table(tmp_path, "gloss\tlength\nA\t20\n") == 0
    assert "gives no n_frames" in capsys.readouterr().out


def test_a_clip_depends_on_its_own_row_alone(tmp_path):
    def read_clip_files(name):
        return set(read_file_contents(tmp_path / name / "clips").items())

    assert simulate_table(tmp_path, "gloss\nA B\nC A\nA B\nD\n", "all") == 0
    assert simulate_table(tmp_path, "gloss\nD\nA B\n", "some") == 0
    assert len({data for _, data in read_clip_files("all")}) == 4
    assert len(read_clip_files("some") & read_clip_files("all")) == 2


def test_ids_map_to_distinct_files_inside_the_directory(tmp_path):
    ids = ["../x", "../../x", "a/b", "a_b", "A_B", "a\\b", "..", "雨", "雪", "n" * 400, "n" * 401]
    assert simulate_table(tmp_path, "id\tgloss\n" + "".join(f"{name}\tA\n" for name in ids)) == 0
    clips = read_rows(tmp_path / "out/corpus.tsv")
    assert [clip["id"] for clip in clips] == ids
    assert len({clip["media"].lower() for clip in clips}) == len(ids)
    assert {(tmp_path / "out" / clip["media"]).resolve().parent for clip in clips} == {
        (tmp_path / "out/clips").resolve()
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *[(f"b\tA\t{cell}", "whole number") for cell in ("0", "-4", "7.5", "1.000", "x", "nan")],
        ("b\tA B C\t2", "3 glosses needs a frame"),
        ("b\tA\t900000000", "up to 15000 frames"),
        pytest.param(f"b\t{'A ' * 1001}\t", "1001 glosses", id="many glosses"),
        ("b\t \t20", "gloss is empty"),
        ("a\tB\t20", "already on line 2"),
    ],
)
def test_a_bad_row_stops_the_run_before_any_output(tmp_path, capsys, row, cause):
    assert simulate_table(tmp_path, f"id\tgloss\tn_frames\na\tA\t20\n{row}\n") == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "table.tsv, line 3: " in message and cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--signers", 0], "--signers must be at least 1"),
        (["--dev", -1], "--dev must be at least 0"),
        (["--difficulty", "nan"], "--difficulty must be from 0 to 5"),
        (["--monolingual", 10**7], "at most 1000000"),
        (["--lengths", "lengths.tsv"], "add --table"),
        (["--train", 1], "lower --pairs"),
        (["--table", "table.tsv", "--train", 5], "--train applies only to the built-in language"),
    ],
)
def test_bad_options(tmp_path, capsys, options, cause):
    assert run_simulate(tmp_path / "out", *options) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_rerun_replaces_only_the_simulators_files(corpus, tmp_path):
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--train", 30, "--seed", 5) == 0
    user_files = {Path("log.txt"): b"log", Path("clips/mine.npy"): b"mine"}
    for name, data in user_files.items():
        (tmp_path / name).write_bytes(data)
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3) == 0
    assert read_file_contents(tmp_path) == read_file_contents(corpus) | user_files


def test_a_table_run_drops_the_languages_pairs_and_keeps_the_users(tmp_path):
    pairs = tmp_path / "out/pairs.tsv"
    assert run_simulate(tmp_path / "out", *SMALL_CORPUS_FLAGS) == 0
    assert simulate_table(tmp_path, "gloss\nA\n") == 0
    assert not pairs.exists()
    pairs.write_text("mine")
    assert simulate_table(tmp_path, "gloss\nB\n") == 0
    assert run_simulate(tmp_path / "out", *SMALL_CORPUS_FLAGS) == 1
    assert pairs.read_text() == "mine"


def test_an_interrupted_run_leaves_no_table_and_can_be_rerun(corpus, tmp_path, monkeypatch):
    def write_and_interrupt(path, content, write_bytes=Path.write_bytes):
        write_bytes(path, content[:10] if path.suffix == ".npy" else content)
        if path.suffix == ".npy":
            raise KeyboardInterrupt

    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS) == 0
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_and_interrupt)
        assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--seed", 2) == 130
    assert not (tmp_path / "corpus.tsv").exists()
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS, "--signers", 3) == 0
    assert read_file_contents(tmp_path) == read_file_contents(corpus)


@pytest.mark.parametrize("name", ["corpus.tsv", "boundaries.tsv", "clips/a.npy", "simulated.json"])
def test_a_users_files_are_never_replaced(tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"mine")
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS) == 1
    assert Path(name).parts[0] in capsys.readouterr().err
    assert read_file_contents(tmp_path) == {Path(name): b"mine"}


@pytest.mark.parametrize("name", ["corpus.tsv", "pairs.tsv", "monolingual.txt"])
def test_an_edited_table_and_the_input_table_are_never_replaced(tmp_path, name):
    table = tmp_path / name
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS) == 0
    assert run_simulate(tmp_path, "--table", tmp_path / "pairs.tsv") == 1
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    before = read_file_contents(tmp_path)
    assert run_simulate(tmp_path, *SMALL_CORPUS_FLAGS) == 1
    assert read_file_contents(tmp_path) == before


def test_the_fastest_and_the_slowest_phoenix_clips(real_data):
    root = real_data / "phoenix14t"
    lengths = {row["id"]: int(row["n_frames"]) for row in read_rows(root / "frame_counts.tsv")}
    clips = [
        (row["orth"].split(), row["speaker"], row["name"], lengths[row["name"]])
        for path in root.glob("annotations/*.corpus.csv")
        for row in read_table(path, ["name", "orth", "speaker"])
    ]
    assert len(clips) == 8257
    clips.sort(key=lambda clip: clip[3] / len(clip[0]))
    for clip in clips[:20] + clips[-20:]:
        poses, spans = Simulator().perform(*clip)
        assert len(poses) == clip[3] and (spans[:, 0] < spans[:, 1]).all()
