"""Make the corpora on which the aligner is measured, from a corpus of feature arrays.

`rest` adds a second of simulated rest to both ends of each clip.
`dev` moves the dev clips into train, and keeps only their true boundaries, so that `slt boundaries`
scores sentences on which no setting was chosen.
"""

import argparse
from pathlib import Path

import numpy as np

from slt_fairseq.text.table import read_table, write_table

COLUMNS = ("id", "split", "signer", "gloss", "text", "media")
BOUNDARY_COLUMNS = ("id", "gloss", "start", "end")
REST_FRAMES = 25
REST_NOISE = 0.02  # its standard deviation, as a fraction of each feature's in the clip


def add_rest(clips: list[dict[str, str]], output_directory: Path) -> None:
    """Hold each clip's first and last frame."""
    rng = np.random.default_rng(0)
    for index, clip in enumerate(clips):
        frames = np.load(clip["media"])
        shape = 2, REST_FRAMES, frames.shape[1]
        before, after = rng.normal(0, REST_NOISE * frames.astype(float).std(0), shape)
        padded = np.concatenate([frames[0] + before, frames, frames[-1] + after])
        clip["media"] = f"{index}.npy"
        np.save(output_directory / clip["media"], padded.astype(frames.dtype))


def move_dev_to_train(clips: list[dict[str, str]], truth: Path, output_directory: Path) -> None:
    """One test clip becomes the dev set, which a corpus must have."""
    dev_ids = {clip["id"] for clip in clips if clip["split"] == "dev"}
    next(clip for clip in clips if clip["split"] == "test")["split"] = "dev"
    for clip in clips:
        clip["split"] = "train" if clip["id"] in dev_ids else clip["split"]
    signs = (row for row in read_table(truth, BOUNDARY_COLUMNS) if row["id"] in dev_ids)
    rows = ([sign[column] for column in BOUNDARY_COLUMNS] for sign in signs)
    write_table(output_directory / "signs.tsv", BOUNDARY_COLUMNS, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("change", choices=("rest", "dev"))
    parser.add_argument("corpus", type=Path, help="corpus table; dev reads signs.tsv beside it")
    parser.add_argument("--output", type=Path, required=True, help="directory for the new corpus")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    clips = [{name: row[name] for name in COLUMNS} for row in read_table(args.corpus, COLUMNS)]
    for clip in clips:
        clip["media"] = str(args.corpus.absolute().parent / clip["media"])
    if args.change == "rest":
        add_rest(clips, args.output)
    else:
        move_dev_to_train(clips, args.corpus.with_name("signs.tsv"), args.output)
    write_table(args.output / "corpus.tsv", COLUMNS, (list(clip.values()) for clip in clips))


if __name__ == "__main__":
    main()
