"""Miniatures of the corpora's downloads, with invented sentences and the real formats' quirks.

Each function writes under `root` and returns it. `frames(n)` gives the RGB arrays of the n-th
clip; with `frames=None`, only the annotations are written.
"""

import csv
import json
import pickle

import h5py
import numpy as np

from slt_fairseq.text.table import read_table
from tests.helpers import write_toy_corpus

CLIP_SPLITS = ["train"] * 6 + ["dev"] * 2 + ["test"] * 2  # of the usable clips

GERMAN_PAIRS = [
    ("MORGEN REGEN", "morgen fällt regen"),
    ("SUED SONNE SONNE", "im süden scheint lange die sonne"),
    ("NORD neg-WIND", "im norden weht kein wind"),
    ("HEUTE SONNE HABEN2", "heute haben wir sonne"),
    ("S+H REGEN", "an der küste gießt es"),
    ("MORGEN WIE-AUSSEHEN", "so sieht es morgen aus"),
    ("HEUTE REGEN", "heute fällt regen"),
    ("NORD SONNE", "im norden scheint die sonne"),
    ("MORGEN REGEN", "morgen fällt regen"),
    ("SUED neg-WIND", "im süden weht kein wind"),
]
CHINESE_PAIRS = [
    ("你 喝 茶", "你喝茶吗？"),
    ("我 喝 水", "我喝水，不喝茶。"),
    ("猫 3 有", "我有3只猫！"),
    ("他 说 好", "他说：“好。”"),
    ("你 看 书", "你看《猫》吗？"),
    ("", "茶、水都好。"),
    ("他 喝 茶", "他喝茶吗？"),
    ("我 看 书", "我看书，不看猫。"),
    ("你 喝 水", "你喝水吗？"),
    ("猫 好", "猫说：“好！”"),
]
GREEK_PAIRS = [
    ("ΕΓΩ(1) ΘΕΛΩ ΝΕΡΟ", "θέλω λίγο νερό"),
    ("ΕΣΥ ΘΕΛΩ ΤΣΑΙ", "θέλετε τσάι"),
    ("ΓΑΤΑ ΕΔΩ_ΜΕΣΑ", "η γάτα είναι εδώ μέσα"),
    ("ΕΓΩ(1) 2 ΓΑΤΑ", "έχω 2 γάτες"),
    ("Κ.Τ.Λ. ΝΕΡΟ", "νερό και τα λοιπά"),
    ("ΕΣΥ ΕΔΩ_ΜΕΣΑ", "είστε εδώ μέσα"),
    ("ΕΓΩ(1) ΘΕΛΩ ΝΕΡΟ", "θέλω λίγο νερό"),
    ("ΕΣΥ ΘΕΛΩ ΝΕΡΟ", "θέλετε νερό"),
    ("ΕΣΥ ΘΕΛΩ ΤΣΑΙ", "θέλετε τσάι"),
    ("ΕΓΩ(1) ΘΕΛΩ ΤΣΑΙ", "θέλω λίγο τσάι"),
]
SPANISH_SENTENCES = [
    " hoy llueve, mañana no.",
    "¿cómo está el río?",
    'la niña dijo "sí".',
    "mañana el río crece.",
    "¡hoy no llueve!",
]


def write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + end, encoding="utf-8")


def write_frames(directory, images, pattern, first):
    from PIL import Image

    directory.mkdir(parents=True)
    for n, image in enumerate(images, first):
        Image.fromarray(image).save(directory / pattern.format(n), quality=95, compress_level=1)


def write_phoenix14t(root, frames):
    """6 / 2 / 2 usable clips, and one more in train that has no frames. Dev has no header."""
    release = root / "PHOENIX-2014-T-release-v3/PHOENIX-2014-T"
    header = "name|video|start|end|speaker|orth|translation"
    lists = {"train": [header], "dev": [], "test": [header]}
    clips = [
        *zip(CLIP_SPLITS, GERMAN_PAIRS, strict=True),
        ("train", ("NORD REGEN", "im norden regnet es")),
    ]
    for n, (split, (gloss, text)) in enumerate(clips):
        name = f"30February_2031_Monday_heute-{n}"
        lists[split].append(f"{name}|{name}/1/*.png|-1|-1|Signer0{n % 2 + 1}|{gloss}|{text}")
        if frames and n < len(CLIP_SPLITS):
            directory = release / "features/fullFrame-210x260px" / split / name
            write_frames(directory, frames(n), "images{:04}.png", 1)
            if n == 0:
                (directory / "createDnnTrainingLabels-profile.py.lprof").write_bytes(b"\x80")
    annotated_lines = [line.replace("|MORGEN", "|__ON__ MORGEN") for line in lists["train"]]
    for name, lines in {**lists, "train-complex-annotation": annotated_lines}.items():
        write_lines(release / f"annotations/manual/PHOENIX-2014-T.{name}.corpus.csv", lines)
    return root


def write_csl_daily(root, frames):
    """6 / 2 / 2 usable clips, one without glosses. Rejected: an empty text, the mismatched ids."""
    names = [f"S{n + 10:06}_P{n % 2:04}_T00" for n in range(len(CLIP_SPLITS))]
    clips = dict(zip(names, CHINESE_PAIRS, strict=True))
    clips |= {"S000007_P0003_T00": ("水", "水。"), "S000030_P0000_T00": ("茶", "")}
    splits = dict(zip(names, CLIP_SPLITS, strict=True))
    splits |= {"S000005_P0004_T00": "train", "S000030_P0000_T00": "train"}
    labels = root / "sentence_label"
    write_lines(labels / "split_1.txt", ["name|split", *map("|".join, splits.items())])

    lines, info = ["index|name|length|gloss|char|word|postag"], []
    for n, (name, (gloss, text)) in enumerate(clips.items()):
        images = list(frames(n)) if frames and name in names else []
        if images:
            write_frames(root / "sentence/frames_512x512" / name, images, "{:06}.jpg", 0)
        lines.append(f"{n}|{name}|{len(images)}|{gloss}|{' '.join(text)}|{text}|n")
        info.append(
            {"name": name, "length": len(images), "signer": int(name[9:13]), "time": 0}
            | {"label_gloss": gloss.split(), "label_char": list(text)}
            | {"label_word": [text], "label_postag": ["n"]}
        )
    write_lines(labels / "video_map.txt", lines)
    maps = {
        f"{kind}_map": sorted({label for clip in info for label in clip[f"label_{kind}"]})
        for kind in ("gloss", "char", "word")
    }
    (labels / "csl2020ct_v2.pkl").write_bytes(pickle.dumps({"info": info, **maps}, protocol=3))
    return root


def write_gsl(root, frames):
    """Zenodo's layout. 6 / 2 / 2 usable clips in SI, and in SD, which assigns them in reverse.

    Both also list a clip with no translation, and SD alone one that has no frames.
    """
    sessions = ["health1_signer1_rep1", "kep2_signer2_rep6", "police4_signer1_rep2"] * 2
    sessions += ["health1_signer3_rep1"] * 2 + ["kep2_signer3_rep3"] * 2
    sessions += ["police4_signer6_rep5", "health4_signer1_rep2"]
    keys = [f"{session}_sentences/sentences{n:04}" for n, session in enumerate(sessions)]
    clips = [*GREEK_PAIRS, ("ΝΕΡΟ", " "), ("ΓΑΤΑ", "μια γάτα")]

    rows = [f"{key}|{text}|{gloss}" for key, (gloss, text) in zip(keys, clips, strict=True)]
    rows[0] = "\ufeff" + rows[0].replace("(1)", "(2)").replace(" λίγο", "\u00a0 λίγο")
    rows[1] += ";"
    rows[2] = rows[2].replace(" μέσα", "\nμέσα")
    write_lines(root / "merged_continuous.csv", rows, end="")

    lists = root / "GSL_split/GSL_continuous"
    lines = [f"{key}|{gloss}" for key, (gloss, _) in zip(keys, clips, strict=True)]
    for split, sd_name in {"train": "train", "dev": "val", "test": "test"}.items():
        si = [line for line, s in zip(lines, [*CLIP_SPLITS, "train"], strict=False) if s == split]
        si = [f"{line.partition('_')[0]}/{line}" for line in si]
        write_lines(lists / f"gsl_split_SI_{split}.csv", ["\ufeff" + si[0], *si[1:]], end="")
        assignments = zip(lines, [*CLIP_SPLITS[::-1], "train", "train"], strict=True)
        write_lines(
            lists / f"GSL-SD-{sd_name}.txt", [line for line, s in assignments if s == split]
        )
    for n, key in enumerate(keys[: len(CLIP_SPLITS)] if frames else []):
        write_frames(root / "GSL_continuous" / key, frames(n), "frame_{:04}.jpg", 0)
    return root


def generate_lsat_keypoints(n, centre, moving):
    """(T, 2172) float16: a person in a 1920 x 1080 frame, whose right hand looks left."""
    rng = np.random.default_rng(n)
    time = np.arange(36 + n)[:, None] / 30
    body = np.zeros((33, 2))
    body[:11] = (0, 260)
    body[[1, 2, 3, 4, 5, 6], 1] = 230
    body[[1, 2, 3, 7, 9], 0], body[[4, 5, 6, 8, 10], 0] = 35, -35
    body[[9, 10], 1] = 310
    body[11::2] = [(160, 450), (210, 680), *[(120, 600)] * 4, *[(110, 950)] * 5]
    body[12::2] = body[11::2] * (-1, 1)
    shape = np.random.default_rng(0)
    face = (0, 260) + shape.uniform(-1, 1, (468, 2)) * (70, 90)
    hand = np.vstack([(0, 0), shape.uniform((-35, -90), (35, -10), (20, 2))])
    points = np.vstack([body, face, body[16] + hand, body[15] + hand * (-1, 1)]) + np.array(
        [centre, 0]
    )
    xy = points + rng.normal(0, 1, (len(time), 543, 2))
    for side, arm in enumerate(([16, 18, 20, 22], [15, 17, 19, 21])):  # right, then left
        angle = 2 * np.pi * (0.5 + 0.3 * (n % len(SPANISH_SENTENCES))) * time + side
        path = moving * 90 / (1 + side) * np.stack([np.cos(angle), np.sin(angle)], -1)
        xy[:, [*arm, *range(501 + 21 * side, 522 + 21 * side)]] += path
    keypoints = np.full((len(time), 543, 4), np.nan)
    keypoints[..., :2] = xy
    keypoints[:, 33:, 2] = rng.normal(0, 0.02, (len(time), 510))
    keypoints[:, :33, 3] = 0.99
    keypoints[10:13, 522:] = np.nan  # the left hand is lost
    keypoints[0] = np.nan  # nobody is found
    return keypoints.reshape(len(time), -1).astype(np.float16)


def write_lsat(root):
    """Six videos of two clips, which split 8 / 2 / 2, and two clips that are rejected.

    Clip 1's signer is signer_1, and clip 2's is listed as signer_2 but stored as signer_1.
    """
    columns = ["id", "label", "video", "playlist", "start", "end", "duration", "splits"]
    columns += ["prev_delta", "post_delta", "signers_amount", "infered_signer"]
    columns += ["infered_signer_confidence", "movement_per_signer"]
    signers = {  # the table's choice and movements, and whether each stored person moves
        1: ("signer_1", [3.5, 90.0], [False, True]),
        2: ("signer_2", [2.0, 0.0, 80.0], [False, True]),
        12: ("signer_3", [1.0, 2.0, 3.0, 70.0], [False, False]),
        13: ("", [], []),
    }
    root.mkdir(parents=True, exist_ok=True)
    rows = [columns]
    with h5py.File(root / "keypoints.h5", "w") as file:
        for n in range(14):
            video, text = f"noticias-del-río-{n % 6}", SPANISH_SENTENCES[n % len(SPANISH_SENTENCES)]
            name, start, seconds = f"{video}_{3 * n}", 10.0 * n, (36 + n) / 30
            signer, movements, is_moving_by_person = signers.get(n, ("", [], [True]))
            pieces = [(text, start, start + seconds)]
            rows.append([name, text, video, "ecologia", start, start + seconds, seconds, pieces])
            rows[-1] += ["", 0.5, len(movements), signer, 0.9 if signer else 0.0, movements]
            clip = file.create_group(f"{name}.mp4")
            for k, moving in enumerate(is_moving_by_person):
                centre = 600 + 700 * k
                keypoints = generate_lsat_keypoints(n, centre, moving)
                boxes = np.tile(np.float16([centre - 300, 130, centre + 300, 1080]), (36 + n, 1))
                boxes[0] = np.nan
                clip[f"signer_{k}/keypoints"], clip[f"signer_{k}/boxes"] = keypoints, boxes
    with (root / "meta.csv").open("w", encoding="utf-8", newline="") as table:
        csv.writer(table, lineterminator="\n").writerows(rows)
    return root


def write_example_corpus(directory):
    """Write the toy corpus in the layout of examples/plugins/my_corpus.py, and return its path."""
    write_toy_corpus(directory)
    rows = list(read_table(directory / "corpus.tsv", ["id"]))
    (directory / "corpus.tsv").unlink()
    for split in ("train", "dev", "test"):
        records = [
            {"name": row["id"], "file": row["media"], "signer": row["signer"]}
            | {"glosses": row["gloss"].split(), "text": row["text"]}
            for row in rows
            if row["split"] == split
        ]
        write_lines(directory / f"{split}.jsonl", map(json.dumps, records))
    return directory
