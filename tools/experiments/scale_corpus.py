"""The corpus of scale.py, a multiple of PHOENIX-2014T's size: python scale_corpus.py DIR SIZE

Glosses follow Zipf's law, and the vocabulary and the signers grow with the root of the size. A
frame is its gloss's few random numbers, plus noise. It is suitable for timing only.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.text.table import write_table

CLIPS = {"train": 7096, "dev": 519, "test": 642}
GLOSSES, SIGNERS, DIM = 1085, 9, 8
MONOLINGUAL, PAIRS, PARAPHRASES = 4, 3, 3  # for each training clip
CUES_PER_FILE = 200
SYLLABLES = [first + second for first in "bdfgklmnprstvwz" for second in "aeiou"]


class Language:
    def __init__(self, gloss_count: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.words = [_build_word(number + len(SYLLABLES)) for number in range(gloss_count)]
        frequencies = 1 / (np.arange(gloss_count) + 6) ** 1.5
        self._probabilities = frequencies / frequencies.sum()

    def sample_sequences(self, count: int) -> list[list[int]]:
        """Return `count` gloss sequences with a mean length of 8 and a maximum of 30."""
        ends = compute_offsets(self.rng.gamma(5, 1.6, count).round().clip(1, 30).astype(int))
        gloss_indices = self.rng.choice(len(self.words), ends[-1], p=self._probabilities).tolist()
        return [gloss_indices[start:end] for start, end in pairwise(ends.tolist())]

    def format_glosses(self, sequence: list[int]) -> str:
        return " ".join(self.words[number] for number in sequence).upper()

    def sample_text(self, sequence: list[int]) -> str:
        """Return one of three word forms for each gloss, most preceded by a function word."""
        forms = self.rng.choice(["", "", "n", "s"], len(sequence)).tolist()
        return " ".join(
            f"{SYLLABLES[number % 40]} " * (number % 4 > 0) + self.words[number] + form
            for number, form in zip(sequence, forms, strict=True)
        )


def _build_word(number: int) -> str:
    rest, last = divmod(number, len(SYLLABLES))
    return (_build_word(rest) if rest else "") + SYLLABLES[last]


def _format_timestamp(seconds: int) -> str:
    return f"00:{seconds // 60:02}:{seconds % 60:02},000"


def _write_subtitles(directory: Path, texts: list[str]) -> None:
    """Write SRT files and empty videos, which `slt table` locates but does not open."""
    directory.mkdir()
    for first in range(0, len(texts), CUES_PER_FILE):
        cues = (
            f"{n + 1}\n{_format_timestamp(6 * n)} --> {_format_timestamp(6 * n + 5)}\n"
            f"{text.capitalize()}.\n"
            for n, text in enumerate(texts[first : first + CUES_PER_FILE])
        )
        (directory / f"{first}.srt").write_text("\n".join(cues))
        (directory / f"{first}.mp4").touch()


def write_corpus(directory: Path, size: float) -> None:
    rng = np.random.default_rng(0)
    language = Language(round(GLOSSES * size**0.5), rng)
    gloss_vectors = rng.normal(size=(len(language.words), DIM))
    splits = [split for split, count in CLIPS.items() for _ in range(round(count * size))]
    sequences, train = language.sample_sequences(len(splits)), splits.count("train")
    (directory / "clips").mkdir(parents=True)
    rows, signs = [], []
    for n, (split, sequence) in enumerate(zip(splits, sequences, strict=True)):
        lengths = rng.integers(8, 22, len(sequence))
        frames = gloss_vectors[sequence].repeat(lengths, 0) + rng.normal(
            0, 0.3, (lengths.sum(), DIM)
        )
        np.save(directory / f"clips/{n}.npy", frames.astype(np.float16))
        gloss, signer = language.format_glosses(sequence), n % round(SIGNERS * size**0.5 + 1)
        rows.append(
            (n, split, f"signer{signer}", gloss, language.sample_text(sequence), f"clips/{n}.npy")
        )
        spans = pairwise(compute_offsets(lengths).tolist())
        signs += [(n, name, *span) for name, span in zip(gloss.split(), spans, strict=True)]

    write_table(directory / "corpus.tsv", ["id", "split", "signer", "gloss", "text", "media"], rows)
    write_table(directory / "boundaries.tsv", ["id", "gloss", "start", "end"], signs)
    pairs = (
        (language.format_glosses(s), language.sample_text(s))
        for s in language.sample_sequences(PAIRS * train)
    )
    write_table(directory / "pairs.tsv", ["gloss", "text"], pairs)
    paraphrases = (
        (n, language.sample_text(sequences[n])) for n in range(train) for _ in range(PARAPHRASES)
    )
    write_table(directory / "paraphrases.tsv", ["id", "text"], paraphrases)
    sentences = map(language.sample_text, language.sample_sequences(MONOLINGUAL * train))
    (directory / "monolingual.txt").write_text("\n".join(sentences) + "\n")
    _write_subtitles(directory / "subtitles", [row[4] for row in rows])


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]), float(sys.argv[2]))
