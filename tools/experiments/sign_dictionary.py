"""Measure how well a sign is learned from a dictionary alone, on a corpus of feature arrays.

`prepare` removes the training clips that have some glosses, and cuts a dictionary from them.
`score` counts how often a run translates their words.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS, read_manifest
from slt_fairseq.signs.bank import read_signs
from slt_fairseq.signs.dictionary.corpus_signs import resample_frames
from slt_fairseq.text.table import read_table, write_table

SLOWDOWN = 1.5  # of the entries with rest, as citation forms are slower than signs in sentences
REST_NOISE = 0.02  # its standard deviation, as a fraction of each feature's in the clip


def prepare_corpus(args: argparse.Namespace) -> None:
    """Write corpus.tsv and dictionary.tsv. Every second entry is slowed down, and gets rest."""
    data, rng = DataDirectory(args.data), np.random.default_rng(args.seed)
    args.output.mkdir(parents=True, exist_ok=True)
    clips = (
        (clip.id, split, clip.signer, clip.gloss, clip.text, clip.media)
        for split in SPLITS
        for clip in data.read_clips(split)
        if split != "train" or set(args.glosses).isdisjoint(clip.gloss.split())
    )
    columns = ["id", "split", "signer", "gloss", "text", "media"]
    write_table(args.output / "corpus.tsv", columns, clips)
    media = {clip.id: clip.media for clip in data.read_clips("train")}
    signs, rows = [sign for sign in read_signs(args.bank) if sign.kind != "outlier"], []
    for gloss in args.glosses:
        candidates = [sign for sign in signs if sign.gloss == gloss]
        for index, sign in enumerate(random.Random(args.seed).sample(candidates, args.count)):
            clip = np.load(media[sign.id])
            frames = clip[sign.start : sign.end]
            if index % 2:
                shape = 2, round(data.footage.fps), clip.shape[1]
                before, after = rng.normal(0, REST_NOISE * clip.astype(float).std(0), shape)
                slowed = resample_frames(frames, round(SLOWDOWN * len(frames)))
                frames = np.concatenate([clip[0] + before, slowed, clip[-1] + after])
            np.save(args.output / f"{gloss}{index}.npy", frames.astype(clip.dtype))
            rows.append((gloss, f"{gloss}{index}.npy", sign.signer))
    write_table(args.output / "dictionary.tsv", ["gloss", "media", "signer"], rows)


def score_words(args: argparse.Namespace) -> None:
    """Print each word's recall, and its occurrences in excess of the reference's."""
    rows = read_table(args.hypotheses, ["id", "text"], ours=True)
    hypotheses = {row["id"]: Counter(row["text"].split()) for row in rows}
    references = {clip.id: Counter(clip.text.split()) for clip in read_manifest(args.manifest)}
    for word in args.words:
        counts = np.array([(references[key][word], hypotheses[key][word]) for key in references])
        expected, found, total = counts[:, 0].sum(), counts.min(1).sum(), counts[:, 1].sum()
        print(
            f"{word}: {found} of {expected} translated ({100 * found / max(expected, 1):.1f} %); "
            f"{total - found} wrong occurrences in {len(references)} clips"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    prepare = commands.add_parser("prepare")
    prepare.add_argument("data", type=Path, help="data directory of the full corpus")
    prepare.add_argument("bank", type=Path, help="its bank")
    prepare.add_argument("output", type=Path)
    prepare.add_argument("--glosses", nargs="+", required=True)
    prepare.add_argument("--count", type=int, default=5, help="entries per gloss, drawn at random")
    prepare.add_argument("--seed", type=int, default=1)
    prepare.set_defaults(run=prepare_corpus)
    score = commands.add_parser("score")
    score.add_argument("hypotheses", type=Path)
    score.add_argument("manifest", type=Path)
    score.add_argument("--words", nargs="+", required=True)
    score.set_defaults(run=score_words)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
