"""Write a finished recipe directory: python -m tests.samples.make_recipe_directory BIN ARCHIVE

BIN holds the `slt` of the release that makes it. The corpus is the tests' invented one.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.helpers import write_toy_corpus

CONFIG = """lang=en
method="baseline best"
ctc_updates=150
pretrain_updates=4
finetune_updates=2
batch_size=8
beam=2
TINY="--embed-dim 8 --ffn-embed-dim 8 --attention-heads 2 --encoder-layers 1"
ctc_args="$TINY --batch-size 8 --lr 1e-2"
train_args="$TINY --decoder-layers 1"
"""


def exclude_redundant_files(entry):
    """Keep checkpoint_best.pt alone of each training, and no event files."""
    name = Path(entry.name).name
    is_redundant = name == "tensorboard" or (name.endswith(".pt") and "best" not in name)
    return None if is_redundant else entry


if __name__ == "__main__":
    environment = {"PATH": f"{sys.argv[1]}{os.pathsep}{os.defpath}", "OMP_NUM_THREADS": "1"}
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_toy_corpus(directory / "corpus")
        (directory / "small.sh").write_text(CONFIG)
        for command in (
            "slt init custom recipe",
            "bash recipe/run.sh --corpus corpus/corpus.tsv --config small.sh",
        ):
            subprocess.run(command.split(), cwd=directory, env=environment, check=True)
        with tarfile.open(sys.argv[2], "x:xz") as archive:
            for entry in ("corpus", "small.sh", "recipe"):
                archive.add(directory / entry, entry, filter=exclude_redundant_files)
