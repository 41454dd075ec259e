"""The filters for gloss-sentence pairs: leaks, copies of train, and unusable glosses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.limits import MAX_SENTENCE_LENGTH

REJECTION_REASONS = {
    "empty": "no gloss or no text",
    "held_out": "a dev or test sentence, a near copy of one or its glosses, absent from train",
    "unknown_gloss": "a gloss that the training set lacks",
    "too_long": "over twice the glosses of any training clip, "
    f"or {MAX_SENTENCE_LENGTH:,} characters",
    "copy": "the glosses of a training clip",
    "subsequence": "an unbroken part of a training clip's glosses",
    "duplicate": "the glosses and sentence of an earlier pair",
    "not_in_bank": "a gloss that no aligned clip holds",
    "no_single_signer": "no signer has performed all of its glosses",
}
# What would keep the pairs that are dropped for a reason. No option keeps a leak.
REJECTION_REMEDIES = {
    "empty": "fill in both columns",
    "held_out": "no option keeps them, since they would leak into the scores",
    "unknown_gloss": "give --sign_dictionary with their signs, or spell them as train does",
    "too_long": "split them into sentences",
    "copy": "--method best keeps them, as does slt pairs --keep-copies",
    "subsequence": "--method best keeps them, as does slt pairs --keep-copies",
    "duplicate": "each is used once",
    "not_in_bank": "give --sign_dictionary with their signs",
    "no_single_signer": "--draw any_signer keeps them",
}


class PairFilter:
    """With `keep_copies`, a gloss sequence of train or a part of one is accepted.

    Pairs may use the glosses of `train`, and the `dictionary_glosses` that it lacks.
    """

    def __init__(
        self,
        train: Sequence[Clip],
        held_out: Sequence[Clip],
        lang: str,
        keep_copies: bool = False,
        dictionary_glosses: Iterable[str] = (),
    ) -> None:
        self._leak_detector = LeakDetector(
            (clip.text for clip in train), (clip.text for clip in held_out), lang
        )
        self.normalizer = self._leak_detector.style
        self._keep_copies = keep_copies
        self._sequences = {clip.gloss for clip in train}
        self._glosses = {gloss for sequence in self._sequences for gloss in sequence.split()}
        self.usable_glosses = self._glosses.union(dictionary_glosses)
        self._max_gloss_count = max(len(sequence.split()) for sequence in self._sequences)
        self._sequences_by_bigram: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for sequence in self._sequences:
            for bigram in set(pairwise(sequence.split())):
                self._sequences_by_bigram[bigram].append(f" {sequence} ")

        self._held_out_sequences = {clip.gloss for clip in held_out} - self._sequences
        self._kept_keys: set[tuple[str, str]] = set()

    def find_rejection_reason(
        self, gloss: str, raw_text: str, from_train: bool = False
    ) -> str | None:
        """Return the first of `REJECTION_REASONS` that applies, or None if the pair is kept.

        A pair made `from_train` alone cannot leak, so only an exact match counts as `held_out`.
        """
        text = self.normalizer.normalize(raw_text)
        sentence_key = compute_sentence_key(text)
        if not gloss or not sentence_key:
            return "empty"
        find_leaks = (
            self._leak_detector.find_exact_matches if from_train else self._leak_detector.find_leaks
        )
        if gloss in self._held_out_sequences or find_leaks(raw_text, text):
            return "held_out"
        if not self.usable_glosses.issuperset(gloss.split()):
            return "unknown_gloss"
        if len(gloss.split()) > 2 * self._max_gloss_count or len(text) > MAX_SENTENCE_LENGTH:
            return "too_long"  # such as a back-translation with degenerate repetition
        if not self._keep_copies and gloss in self._sequences:
            return "copy"
        if not self._keep_copies and self._is_subsequence(gloss):
            return "subsequence"
        if (gloss, sentence_key) in self._kept_keys:
            return "duplicate"
        self._kept_keys.add((gloss, sentence_key))
        return None

    def _is_subsequence(self, gloss: str) -> bool:
        if " " not in gloss:
            return gloss in self._glosses
        # Only the sequences that contain its rarest bigram can contain it.
        candidates = min(
            (self._sequences_by_bigram.get(bigram, ()) for bigram in pairwise(gloss.split())),
            key=len,
        )
        padded = f" {gloss} "
        return any(padded in sequence for sequence in candidates)
