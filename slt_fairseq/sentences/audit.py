"""The contamination audit: the similarity of synthetic text, and of train, to dev and test."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sacrebleu import __version__ as sacrebleu_version

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.metrics.overlap import NO_MATCH, BleuOverlap
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.progress import ProgressReporter, track_progress
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.sentences.pairs import GlossTextPair, read_pairs, read_sentences_from_train
from slt_fairseq.sentences.paraphrases import KEPT_FILE, read_paraphrases
from slt_fairseq.text.table import write_table

FORMAT = FileFormat("audit", 1)
SUMMARY, CLOSEST_MATCHES_FILE = "audit.json", "closest.tsv"
TRAIN_SPLIT, HELD_OUT_SPLITS = "train", ("dev", "test")
CLOSE_BLEU_THRESHOLD = 50  # the minimum BLEU-4 of an item that counts as close

_BATCH_SIZE = 5000

# A pool's statistics by field (`gloss` or `text`), then by split.
PoolStatistics = dict[str, dict[str, dict[str, Any]]]


class ClosestMatch(NamedTuple):
    """A held-out item with its best match in a pool and in train: a row of closest.tsv."""

    bleu: float
    train_bleu: float
    pool: str
    field: str
    split: str
    id: str
    held_out: str
    closest: str
    closest_in_train: str


@dataclass
class AuditResult:
    pools: dict[str, PoolStatistics]  # train comes first
    matches: list[ClosestMatch]
    signatures: dict[str, str]  # by field

    def write(self, directory: Path) -> None:
        # Corpora repeat common phrases, so matches that score above train's come first.
        matches = sorted(
            self.matches, key=lambda match: (match.bleu <= match.train_bleu, -match.bleu)
        )
        rows = ((f"{match.bleu:.2f}", f"{match.train_bleu:.2f}", *match[2:]) for match in matches)
        write_table(directory / CLOSEST_MATCHES_FILE, ClosestMatch._fields, rows)
        FORMAT.write_json(directory / SUMMARY, {"signatures": self.signatures, "pools": self.pools})


def audit_directories(
    data: DataDirectory, pair_directory: Path | None, paraphrase_directory: Path | None
) -> AuditResult:
    """Audit the outputs of `slt pairs` and `slt paraphrases`."""
    pools = {"synthetic": read_pairs(pair_directory)[0]} if pair_directory else {}
    if paraphrase_directory:
        texts = list(chain.from_iterable(read_paraphrases(paraphrase_directory).values()))
        if not texts:
            raise SltError(f"{paraphrase_directory / KEPT_FILE} lists no paraphrases")
        pools["paraphrases"] = [GlossTextPair("", text) for text in texts]
    from_train = read_sentences_from_train(pair_directory) if pair_directory else ()
    return audit_pools(data, pools, from_train)


def audit_pools(
    data: DataDirectory,
    synthetic: Mapping[str, Sequence[GlossTextPair]],
    from_train: Collection[str] = (),
) -> AuditResult:
    """Compare train and each named pool with dev and test, skipping empty gloss fields.

    `from_train` holds the pools' sentences that were made from the training set alone.
    """
    pools = {
        TRAIN_SPLIT: [
            GlossTextPair(clip.gloss, clip.text) for clip in data.read_clips(TRAIN_SPLIT)
        ],
        **synthetic,
    }
    clips = {split: data.read_clips(split) for split in HELD_OUT_SPLITS}
    result = AuditResult({name: {} for name in pools}, [], {})
    leak_detector = LeakDetector.from_data(data)
    train_glosses = {pair.gloss for pair in pools[TRAIN_SPLIT]}
    leaks = {
        name: {
            "gloss": {pair.gloss for pair in pairs} - train_glosses,
            "text": leak_detector.find_leaks_in_pool({pair.text for pair in pairs}, from_train),
        }
        for name, pairs in pools.items()
    }
    with track_progress(
        "auditing", len(GlossTextPair._fields) * sum(map(len, pools.values())), "item"
    ) as progress:
        for field in GlossTextPair._fields:
            held_out = _HeldOutField(clips, field)
            result.signatures[field] = held_out.signature
            comparisons = {
                name: held_out.compare_pool(pairs, progress) for name, pairs in pools.items()
            }
            for name, by_split in comparisons.items():
                for split, comparison in by_split.items():
                    if comparison.items:
                        train_comparison = comparisons[TRAIN_SPLIT][split]
                        statistics = comparison.compute_statistics(
                            train_comparison, leaks[name][field]
                        )
                        result.pools[name].setdefault(field, {})[split] = statistics
                        result.matches += (
                            comparison.iterate_matches(train_comparison, name)
                            if name != TRAIN_SPLIT
                            else []
                        )
    return result


@dataclass
class _PoolComparison:
    """The comparison of one field of a pool with one split."""

    field: str
    split: str
    clips: Sequence[Clip]
    items: Sequence[str]
    overlap: BleuOverlap

    def compute_statistics(
        self, train_comparison: _PoolComparison, leaks: Collection[str]
    ) -> dict[str, Any]:
        copies, scores = self.overlap.copies, self.overlap.reference_scores
        copied_references = [
            reference for reference in self.overlap.references if reference in copies
        ]
        return {
            "per_item": _summarize_scores(self.overlap.item_scores, copies.total()),
            "per_held_out": {
                **_summarize_scores(scores, len(copied_references)),
                "closer_than_train": int(
                    (scores > train_comparison.overlap.reference_scores).sum()
                ),
                "leaked": sum(getattr(clip, self.field) in leaks for clip in self.clips),
            },
        }

    def iterate_matches(
        self, train_comparison: _PoolComparison, pool: str
    ) -> Iterator[ClosestMatch]:
        for clip, (bleu, item), (train_bleu, train_item) in zip(
            self.clips,
            self._iterate_closest_items(),
            train_comparison._iterate_closest_items(),
            strict=True,
        ):
            identifiers = (pool, self.field, self.split, clip.id)
            yield ClosestMatch(
                bleu, train_bleu, *identifiers, getattr(clip, self.field), item, train_item
            )

    def _iterate_closest_items(self) -> Iterator[tuple[float, str]]:
        items = ("" if index == NO_MATCH else self.items[index] for index in self.overlap.closest)
        return zip(self.overlap.reference_scores.tolist(), items, strict=True)


class _HeldOutField:
    """One field of the held-out clips that have it."""

    def __init__(self, splits: Mapping[str, Sequence[Clip]], field: str) -> None:
        references = [clip.text for clips in splits.values() for clip in clips]
        self._field, self._scorer = field, Scorer(references, glosses=field == "gloss")
        # The default tokenizers treat words independently, and words have more cache hits.
        self._tokenize_word = lru_cache(2**17)(self._scorer.tokenize_text)
        tokenizer = self._scorer.bleu.tokenizer.signature()
        self.signature = (
            f"nrefs:1|case:mixed|eff:yes|tok:{tokenizer}|smooth:exp|version:{sacrebleu_version}"
        )
        self._clips, self._references = {}, {}
        for split, clips in splits.items():
            if texts := self._get_texts(clips):
                self._clips[split] = [clip for clip in clips if getattr(clip, field)]
                self._references[split] = self._tokenize_texts(texts)

    def compare_pool(
        self, pool: Sequence[GlossTextPair], progress: ProgressReporter
    ) -> dict[str, _PoolComparison]:
        items = self._get_texts(pool)
        progress.update(len(pool) - len(items))
        overlaps = {split: BleuOverlap(tokens) for split, tokens in self._references.items()}
        for start in range(0, len(items), _BATCH_SIZE):
            batch = self._tokenize_texts(items[start : start + _BATCH_SIZE])
            for overlap in overlaps.values():
                overlap.add_items(batch)
            progress.update(len(batch))
        return {
            split: _PoolComparison(self._field, split, self._clips[split], items, overlap)
            for split, overlap in overlaps.items()
        }

    def _get_texts(self, rows: Sequence[Clip] | Sequence[GlossTextPair]) -> list[str]:
        return [text for row in rows if (text := getattr(row, self._field))]

    def _tokenize_texts(self, texts: Sequence[str]) -> list[tuple[str, ...]]:
        return [
            tuple(chain.from_iterable(map(self._tokenize_word, text.split()))) for text in texts
        ]


def _summarize_scores(scores: np.ndarray, exact_count: int) -> dict[str, Any]:
    """Return the mean of `scores`, and the percentages of close and exact matches."""
    return {
        "count": len(scores),
        "mean": float(scores.mean()),
        "close": 100 * float((scores >= CLOSE_BLEU_THRESHOLD).mean()),
        "exact": 100 * exact_count / len(scores),
    }
