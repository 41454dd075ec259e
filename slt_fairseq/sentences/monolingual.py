"""Monolingual sentences for back-translation: their filters, and the directory that holds them."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from zlib import crc32

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat, write_atomically
from slt_fairseq.files.ownership import remove_output
from slt_fairseq.progress import track_progress
from slt_fairseq.sentences.domain import DomainScorer, Tokens
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.limits import MAX_SENTENCE_LENGTH
from slt_fairseq.text.table import iterate_lines

FORMAT = FileFormat("sentences", 1)
KEPT_FILE = "sentences.txt"
SUMMARY = "sentences.json"

DEFAULT_AMOUNT = 30.0
DEFAULT_MAX_OOV = 0.3
REJECTION_REASONS = {
    "empty": "with no words",
    "held_out": "with a dev or test sentence, or a near copy of one",
    "in_train": "from the training set",
    "too_short": "shorter than --min-words",
    "too_long": f"longer than --max-words or {MAX_SENTENCE_LENGTH:,} characters",
    "foreign": "with characters that the corpus does not use",
    "oov": "with more unknown words than --max-oov",
    "duplicate": "repeated",
    "surplus": "past --amount",
}

_PARTITION_COUNT = 128  # temporary files, of which one at a time is in memory
_LINE_NUMBER = re.compile(r"\A\ufeff?[0-9]+\t")  # as the Leipzig Corpora have

_compute_word_key = lru_cache(2**17)(compute_sentence_key)


class SentenceFilter:
    """The per-sentence filters. The length limits default to the range in train."""

    def __init__(
        self,
        data: DataDirectory,
        max_oov: float = DEFAULT_MAX_OOV,
        min_words: int | None = None,
        max_words: int | None = None,
    ) -> None:
        texts = [clip.text for clip in data.read_clips("train")]
        self._leak_detector = LeakDetector.from_data(data)
        self.normalizer = self._leak_detector.style
        self._unspaced = self.normalizer.unspaced
        self.train_tokens = list(map(self.tokenize_text, texts))
        self._vocabulary = set(chain.from_iterable(self.train_tokens))
        self._train_keys = set(map(compute_sentence_key, texts))
        self.max_oov = max_oov
        self.min_words = min_words or min(map(len, self.train_tokens))
        self.max_words = max_words or max(map(len, self.train_tokens))
        if self.min_words > self.max_words:
            raise SltError(
                f"no sentence has at least {self.min_words} and at most {self.max_words} words; "
                "lower --min-words or raise --max-words"
            )

    def tokenize_text(self, text: str) -> Tokens:
        """Return words or characters, which concatenate to `compute_sentence_key(text)`."""
        if self._unspaced:
            return compute_sentence_key(text)
        return tuple(filter(None, map(_compute_word_key, text.split())))

    def find_rejection_reason(self, line: str, normalized: str, tokens: Tokens) -> str | None:
        """Return the first of `REJECTION_REASONS` that applies, or None."""
        key = "".join(tokens)
        if not key:
            return "empty"
        if self._leak_detector.find_leaks(line, normalized):
            return "held_out"
        if key in self._train_keys:
            return "in_train"
        if len(tokens) < self.min_words:
            return "too_short"
        if len(tokens) > self.max_words or len(normalized) > MAX_SENTENCE_LENGTH:
            return "too_long"
        if self.normalizer.has_unknown_characters(normalized):
            return "foreign"
        if (len(tokens) - sum(map(self._vocabulary.__contains__, tokens))) / len(
            tokens
        ) > self.max_oov:
            return "oov"
        return None


def select_sentences(
    source_path: Path, sentence_filter: SentenceFilter, amount: float, output_directory: Path
) -> dict[str, Any]:
    """Write the best sentences of `source_path` to `output_directory`, and return the counts."""
    max_count = max(1, round(amount * len(sentence_filter.train_tokens)))
    dropped = Counter[str]()
    output_directory.mkdir(parents=True, exist_ok=True)
    candidates = _iterate_candidates(source_path, sentence_filter, dropped, output_directory)
    sample_count = 2 * len(sentence_filter.train_tokens)
    kept = list(islice(candidates, max(max_count + 1, sample_count)))
    if len(kept) > max_count:
        domain_scorer = DomainScorer(
            sentence_filter.train_tokens,
            [sentence_filter.tokenize_text(text) for text in kept[:sample_count]],
        )

        def compute_domain_distance(text: str) -> float:
            dropped["surplus"] += 1
            return domain_scorer.compute_cross_entropy_difference(
                sentence_filter.tokenize_text(text)
            )

        kept = heapq.nsmallest(max_count, chain(kept, candidates), key=compute_domain_distance)
        dropped["surplus"] -= max_count
    counts = {reason: dropped[reason] for reason in REJECTION_REASONS}
    if not kept:
        causes = "; ".join(
            f"{count:,} {REJECTION_REASONS[reason]}" for reason, count in counts.items() if count
        )
        raise SltError(f"no line of {source_path} can be used: {causes or 'it is empty'}")

    summary = {"read": len(kept) + dropped.total(), "kept": len(kept), "dropped": counts}
    with write_atomically(output_directory / KEPT_FILE) as temporary_path:
        with temporary_path.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{text}\n" for text in sorted(kept, key=_compute_shuffle_key))
        remove_output(output_directory / SUMMARY)  # so that no stale summary describes the new file
    FORMAT.write_json(output_directory / SUMMARY, summary)
    return summary


def count_sentences(directory: Path) -> int:
    if not (directory / SUMMARY).is_file():
        raise SltError(
            f"{directory} is not a directory of selected sentences; slt select makes one"
        )
    return int(FORMAT.read_json(directory / SUMMARY)["kept"])


def read_sentences(directory: Path) -> Iterator[str]:
    expected_count, line_count = count_sentences(directory), 0
    for line in _read_lines(directory / KEPT_FILE):
        line_count += 1
        yield line
    if line_count != expected_count:
        raise SltError(
            f"{directory / KEPT_FILE} has {line_count} lines, not {expected_count}; "
            "run slt select again"
        )


def _read_lines(path: Path) -> Iterator[str]:
    for line_number, line in enumerate(iterate_lines(path), 1):
        line = _LINE_NUMBER.sub("", line).strip()
        if line_number == 1 and "\t" in line:
            raise SltError(f"{path}, line 1: several columns; keep only that of the sentences")
        yield line


def _iterate_candidates(
    source_path: Path,
    sentence_filter: SentenceFilter,
    dropped: Counter[str],
    temporary_directory: Path,
) -> Iterator[str]:
    """Yield the distinct accepted sentences, shuffled independently of the input order."""
    with ExitStack() as stack:
        partitions = [
            stack.enter_context(TemporaryFile("w+", encoding="utf-8", dir=temporary_directory))
            for _ in range(_PARTITION_COUNT)
        ]
        with track_progress("filtering", source_path.stat().st_size, "byte") as progress:
            for line in _read_lines(source_path):
                progress.update(len(line.encode()) + 1)
                normalized = sentence_filter.normalizer.normalize(line)
                tokens = sentence_filter.tokenize_text(normalized)
                if reason := sentence_filter.find_rejection_reason(line, normalized, tokens):
                    dropped[reason] += 1
                else:
                    key = "".join(tokens)
                    partitions[crc32(key.encode()) % _PARTITION_COUNT].write(
                        f"{key}\t{normalized}\n"
                    )
        for partition in partitions:
            partition.seek(0)
            texts_by_key: dict[str, str] = {}
            for entry in partition:
                key, text = entry[:-1].split("\t")
                dropped["duplicate"] += key in texts_by_key
                texts_by_key[key] = min(text, texts_by_key.get(key, text))
            partition.close()
            yield from sorted(texts_by_key.values(), key=_compute_shuffle_key)


def _compute_shuffle_key(text: str) -> tuple[int, str]:
    return crc32(text.encode()), text
