"""A toy corpus that a tiny model learns in seconds, and helpers that run the real commands."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import slt_fairseq
from slt_fairseq.cli.main import main
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.table import write_table

REPOSITORY_ROOT = Path(__file__).parent.parent
USER_DIR = str(Path(slt_fairseq.__file__).parent)
SUBPROCESS_ENV = {
    **{name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "CDPATH": ".",  # makes `cd` print its target, which scripts must tolerate
}

WORDS_BY_GLOSS = {
    "RAIN": "rain",
    "SUN": "sun",
    "WIND": "wind",
    "SNOW": "snow",
    "FOG": "fog",
    "ICE": "ice",
}
SPLIT_SIZES = {"train": 43, "dev": 11, "test": 13}  # no multiples of 8
TINY_MODEL_FLAGS = "--embed-dim 32 --ffn-embed-dim 32 --attention-heads 2 --encoder-layers 1"
COMMON_TRAINING_FLAGS = (
    f"{TINY_MODEL_FLAGS} --optimizer slt_adamw --lr 1e-2 --batch-size 8 --log-format simple"
)
RECOGNITION_FLAGS = (
    f"--task slt_recognition --arch slt_recognizer --criterion slt_ctc {COMMON_TRAINING_FLAGS}"
)
TRANSLATION_FLAGS = (
    "--task slt_translation --arch slt_transformer --criterion slt_cross_entropy "
    f"{COMMON_TRAINING_FLAGS} --decoder-layers 1"
)


def build_sentence(glosses):
    return " and ".join(WORDS_BY_GLOSS[gloss] for gloss in glosses)


def write_toy_corpus(directory, seed=0):
    """Write corpus.tsv, pairs.tsv and clips. Return the true signs of the training clips.

    A frame holds its gloss as a noisy one-hot vector, then its signer's index.
    """
    rng = np.random.default_rng(seed)
    sequences = list(itertools.permutations(WORDS_BY_GLOSS, 3))
    rng.shuffle(sequences)
    (directory / "clips").mkdir(parents=True)
    rows, signs = [], []
    splits = [split for split, size in SPLIT_SIZES.items() for _ in range(size)]
    for index, (split, glosses) in enumerate(zip(splits, sequences, strict=False)):
        clip_id, signer = f"clip{index}", f"signer{index % 2}"
        lengths = rng.integers(7, 14, len(glosses))
        frames = np.eye(len(WORDS_BY_GLOSS) + 1)[
            np.repeat([list(WORDS_BY_GLOSS).index(gloss) for gloss in glosses], lengths)
        ]
        frames += rng.normal(0, 0.05, frames.shape)
        frames[:, -1] = index % 2
        np.save(directory / "clips" / f"{clip_id}.npy", frames.astype(np.float32))
        rows.append(
            [
                clip_id,
                split,
                signer,
                " ".join(glosses),
                build_sentence(glosses),
                f"clips/{clip_id}.npy",
            ]
        )
        if split == "train":
            for gloss, end, length in zip(glosses, lengths.cumsum(), lengths, strict=True):
                signs.append(SignInstance(clip_id, signer, gloss, int(end - length), int(end), 1.0))
    write_table(directory / "corpus.tsv", ["id", "split", "signer", "gloss", "text", "media"], rows)
    pairs = [(" ".join(glosses), build_sentence(glosses)) for glosses in sequences[len(splits) :]]
    write_table(directory / "pairs.tsv", ["gloss", "text"], pairs)
    return signs


def run_slt(*arguments):
    assert main([str(word) for word in arguments]) == 0


def write_workdir(directory):
    """Write the toy corpus, data/, dump/, a bank of its true signs and filtered pairs."""
    signs = write_toy_corpus(directory)
    data = directory / "data"
    run_slt("prepare", "--corpus", directory / "corpus.tsv", "--lang", "en", "--output", data)
    run_slt("features", data)
    write_bank(directory / "bank", signs, [], {"alignment": "no_blanks", "stride": 1})
    run_slt(
        *("pairs", data, "--pairs", directory / "pairs.tsv"),
        *("--bank", directory / "bank", "--output", directory / "synthetic"),
    )
    return directory


def run_command(command, cwd=None, ok=True, **options):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=SUBPROCESS_ENV,
        capture_output=True,
        text=True,
        **options,
    )
    assert (result.returncode == 0) == ok, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def build_fairseq_command(command, flags):
    return [f"fairseq-{command}", "data", "--user-dir", USER_DIR, *flags.split()]


def run_fairseq(command, cwd, flags, ok=True, **options):
    return run_command(build_fairseq_command(command, flags), cwd, ok, **options)


def get_error_line(result):
    """Return the single `error:` line that ends the stderr of a failed command."""
    assert "Traceback" not in result.stdout + result.stderr, result.stderr
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert errors == result.stderr.splitlines()[-1:], result.stderr
    return errors[0]


def parse_hypotheses(result):
    return {
        int(index): text for index, text in re.findall(r"^D-(\d+)\t.*\t(.*)$", result.stdout, re.M)
    }


def load_checkpoint_state(path):
    return torch.load(path, weights_only=True)


def read_update_count(path):
    return load_checkpoint_state(path)["optimizer_history"][-1]["num_updates"]


def have_equal_weights(first, second):
    first, second = load_checkpoint_state(first)["model"], load_checkpoint_state(second)["model"]
    return all(torch.equal(first[name], second[name]) for name in first)


def build_task_and_model(directory, flags):
    """Return a task, its untrained model and their config, built in this process."""
    from fairseq import options, tasks
    from fairseq.dataclass.initialize import add_defaults
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    from slt_fairseq.plugin import apply_patches

    apply_patches()
    arguments = [str(directory / "data"), *flags.split()]
    args = options.parse_args_and_arch(options.get_training_parser(), arguments)
    cfg = convert_namespace_to_omegaconf(args)
    add_defaults(cfg)
    task = tasks.setup_task(cfg.task)
    torch.manual_seed(0)
    return task, task.build_model(cfg.model), cfg
