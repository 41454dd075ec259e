"""Write a sample of each stored format, from invented data: python make.py vN/workdir.tar.xz

Run it once for each release that raises a format's version, and never rewrite an earlier sample.
Beside each archive, llm_answers/ holds a log of the loopback server's answers.
"""

import itertools
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import slt_fairseq
from slt_fairseq.cli.main import main
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.table import write_table

GLOSSES = ["RAIN", "SUN", "WIND", "FOG"]
FRAMES_PER_SIGN = 4
ARCHIVED_PATHS = [
    "clips/new.npy",
    "data",
    "dump",
    "bank",
    "pairs",
    "paraphrases",
    "model",
    "train.txt",
]
TRAIN_FLAGS = (
    "--task slt_translation --arch slt_transformer --criterion slt_cross_entropy --embed-dim 8 "
    "--ffn-embed-dim 8 --attention-heads 2 --encoder-layers 1 --decoder-layers 1 --frame-layers 0 "
    "--dropout 0 --label-smoothing 0 --optimizer slt_adamw --lr 2e-2 --lr-scheduler slt_linear "
    "--batch-size 8 --clip-norm 1 --valid-beam 0 --synthetic pairs --bank bank "
    "--paraphrases paraphrases --paraphrase-count 0 --save-interval-updates 400 "
    "--save-interval 1000 --validate-interval 1000 --ctc-weight 0.1 --cpu"
)


def run_slt(command):
    assert main(command.split()) == 0


def build_sentence(glosses):
    return " then ".join(glosses).lower()


def write_corpus():
    rng, rows, signs = np.random.default_rng(0), [], []
    Path("clips").mkdir()
    sequences = [*itertools.permutations(GLOSSES, 2)]
    splits = {"train": sequences[:-1], "dev": sequences[:2], "test": sequences[2:10:3]}
    for split, split_sequences in splits.items():
        for clip_index, glosses in enumerate(split_sequences):
            clip, one_hot = (
                f"{split}{clip_index}",
                np.eye(4)[[GLOSSES.index(gloss) for gloss in glosses]],
            )
            frames = (
                np.repeat(one_hot, FRAMES_PER_SIGN, 0)
                + rng.integers(-2, 3, (2 * FRAMES_PER_SIGN, 4)) / 64
            )
            np.save(f"clips/{clip}.npy", frames.astype(np.float16))
            rows.append(
                [clip, split, "a", " ".join(glosses), build_sentence(glosses), f"clips/{clip}.npy"]
            )
            for index, gloss in enumerate(glosses if split == "train" else ()):
                signs.append(
                    SignInstance(
                        clip,
                        "a",
                        gloss,
                        index * FRAMES_PER_SIGN,
                        (index + 1) * FRAMES_PER_SIGN,
                        1.0,
                    )
                )
    shutil.copy("clips/test0.npy", "clips/new.npy")
    write_table(Path("corpus.tsv"), ["id", "split", "signer", "gloss", "text", "media"], rows)
    write_table(Path("new.tsv"), ["gloss", "text"], [("FOG WIND", "fog then wind")])
    write_table(Path("other.tsv"), ["id", "text"], [("train0", "rain and then sun")])
    write_bank(Path("bank"), signs, [], {"alignment": "no_blanks", "stride": 1})


def write_samples():
    write_corpus()
    run_slt("prepare --corpus corpus.tsv --lang en --output data")
    run_slt("features data")
    run_slt("pairs data --pairs new.tsv --bank bank --output pairs")
    run_slt("paraphrases data --paraphrases other.tsv --output paraphrases")
    plugin = ["--user-dir", Path(slt_fairseq.__file__).parent]
    train = ["fairseq-train", "data", *plugin, *TRAIN_FLAGS.split(), "--max-update", "400"]
    subprocess.run(train, check=True)
    Path("train.txt").write_text(TRAIN_FLAGS + "\n")
    pack = "pack --data data --path checkpoints/checkpoint_last.pt --output model"
    run_slt(f"{pack} -- --lexical-weight 1")


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_samples()
        with tarfile.open(archive_path, "x:xz") as archive:
            for name in [*ARCHIVED_PATHS, "checkpoints/checkpoint_last.pt"]:
                archive.add(name)
