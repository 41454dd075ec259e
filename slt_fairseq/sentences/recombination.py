"""Generates gloss-sentence pairs from the training set alone.

Two words are substitutes if they have similar neighbours in the training text, as weekdays or
numbers do. A new pair replaces some words of a training pair, together with their glosses.
Where most training sentences show agreement, the words that agree with them change too.
"""

import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.sentences.agreement.grammar import AgreementGrammar
from slt_fairseq.sentences.lexicon import GlossWordLink, find_links
from slt_fairseq.sentences.new_words import generate_new_word_pairs
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.text.table import write_table

RECOMBINED_PAIRS_FILENAME, SUBSTITUTES_FILENAME = "recombined.tsv", "stand_ins.tsv"

MIN_SIMILARITY = 0.35
MAX_SUBSTITUTES = 20  # of one word
UNSEEN_NEIGHBOUR_WEIGHT = 0.2  # factor on a substitute's weight per neighbour not observed with it
SUBSTITUTION_PROBABILITY = 0.5  # of each further word of a sentence
MIN_VARIANT_FRACTION = (
    0.25  # a common gloss sequence's count, over that of its sentence's commonest
)
MAX_ATTEMPTS_PER_PAIR = 5  # a small corpus may allow fewer distinct pairs than requested

LexiconEntry = tuple[str, str]  # a gloss and its word


class RecombinationCounts(NamedTuple):
    pair_count: int
    word_count: int  # words that have a substitute


def write_recombined_pairs(
    data: DataDirectory,
    amount: float,
    seed: int,
    output_directory: Path,
    new_words: Mapping[str, str] | None = None,
) -> RecombinationCounts:
    """Write up to `amount` new pairs per training clip, and the table of substitutes.

    Up to as many again have the `new_words` of a sign dictionary, given by gloss.
    """
    clips = data.read_clips("train")
    recombiner = create_recombiner(clips, has_discovered_glosses=data.has_discovered_glosses)
    max_count = round(amount * len(clips))
    pairs = list(recombiner.generate_pairs(max_count, seed))
    if new_words:
        train = [(GlossTextPair(clip.gloss, clip.text), clip.id) for clip in clips if clip.gloss]
        counts = {gloss: len(others) for (gloss, _), others in recombiner.substitutes.items()}
        pairs += list(generate_new_word_pairs(new_words, train, pairs, counts, max_count, seed))
    rows = [(*pair, clip_id) for pair, clip_id in pairs]
    write_table(
        output_directory / SUBSTITUTES_FILENAME,
        ["gloss", "word", "other_gloss", "other_word", "likeness"],
        (
            (*entry, *substitute, f"{similarity:.2f}")
            for entry, substitutes in recombiner.substitutes.items()
            for substitute, similarity in substitutes.items()
        ),
    )
    write_table(
        output_directory / RECOMBINED_PAIRS_FILENAME, [*GlossTextPair._fields, "clip"], rows
    )
    return RecombinationCounts(len(rows), len(recombiner.substitutes))


def create_recombiner(clips: Sequence[Clip], *, has_discovered_glosses: bool) -> BaseRecombiner:
    """Return the recombiner that suits the training `clips`.

    Where clips of one sentence have different discovered glosses, only one sequence is used: the
    longest common one, since discovery omits signs more often than it adds them.
    """
    counts_by_text = defaultdict[str, Counter[str]](Counter)
    for clip in clips:
        if clip.gloss:
            counts_by_text[clip.text][clip.gloss] += 1
    pairs_by_text = {}
    for text, counts in counts_by_text.items():
        min_count = MIN_VARIANT_FRACTION * max(counts.values())
        common = (gloss for gloss, count in counts.most_common() if count >= min_count)
        pairs_by_text[text] = GlossTextPair(max(common, key=lambda g: g.count(" ")), text)
    grammar = AgreementGrammar(list(pairs_by_text.values()))
    if grammar.is_reliable():
        return AgreementRecombiner(clips, grammar)
    if has_discovered_glosses:
        clips = [clip for clip in clips if clip.gloss and pairs_by_text[clip.text][0] == clip.gloss]
    return Recombiner(clips)


class BaseRecombiner(ABC):
    substitutes: dict[LexiconEntry, dict[LexiconEntry, float]]  # each with its similarity
    _templates: Sequence[object]

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clip_ids_by_pair = {
            GlossTextPair(clip.gloss, clip.text): clip.id for clip in clips if clip.gloss
        }

    def generate_pairs(self, count: int, seed: int) -> Iterator[tuple[GlossTextPair, str]]:
        """Yield up to `count` distinct new pairs, each with the id of its source clip."""
        rng, seen = random.Random(seed), set(self._clip_ids_by_pair)
        for _ in range(MAX_ATTEMPTS_PER_PAIR * count if self._templates else 0):
            original, pair = self._draw_pair(rng)
            if pair and pair not in seen:
                seen.add(pair)
                yield pair, self._clip_ids_by_pair[original]
                if len(seen) == len(self._clip_ids_by_pair) + count:
                    return

    @abstractmethod
    def _draw_pair(self, rng: random.Random) -> tuple[GlossTextPair, GlossTextPair | None]:
        """Return a training pair, and a variant of it or None."""


class AgreementRecombiner(BaseRecombiner):
    """Replaces glosses within their word class, and inflects the sentence again."""

    _templates: list[tuple[int, list[int]]]  # a pair's index, and those of its replaceable words

    def __init__(self, clips: Sequence[Clip], grammar: AgreementGrammar) -> None:
        super().__init__(clips)
        self._grammar = grammar
        self._substitutes_by_gloss = {
            gloss: substitutes
            for gloss in grammar.classes.ids
            if (substitutes := grammar.classes.find_substitutes(gloss, MAX_SUBSTITUTES))
        }
        self.substitutes = {
            (gloss, grammar.get_commonest_form(gloss)): {
                (other, grammar.get_commonest_form(other)): similarity
                for other, similarity in substitutes.items()
            }
            for gloss, substitutes in self._substitutes_by_gloss.items()
        }
        self._templates = []
        for pair_index, words in enumerate(grammar.sentences):
            indices = grammar.list_slots(pair_index)
            if slots := [i for i in indices if words[i].lemma in self._substitutes_by_gloss]:
                self._templates.append((pair_index, slots))

    def _draw_pair(self, rng: random.Random) -> tuple[GlossTextPair, GlossTextPair | None]:
        pair_index, slots = rng.choice(self._templates)
        pair, words = self._grammar.pairs[pair_index], self._grammar.sentences[pair_index]
        new_glosses = {
            slot: rng.choice(list(self._substitutes_by_gloss[words[slot].lemma]))
            for slot in _draw_slots(slots, rng)
        }
        return pair, self._grammar.substitute_glosses(pair_index, new_glosses)


class Recombiner(BaseRecombiner):
    """Replaces a word by one with similar neighbours, and changes no other word."""

    _templates: list[tuple[GlossTextPair, list[GlossWordLink]]]

    def __init__(self, clips: Sequence[Clip]) -> None:
        super().__init__(clips)
        links = find_links(list(self._clip_ids_by_pair))
        all_links = [link for pair_links in links for link in pair_links]
        self._left_counts = Counter(((link.gloss, link.word), link.before) for link in all_links)
        self._right_counts = Counter(((link.gloss, link.word), link.after) for link in all_links)
        self.substitutes = _find_substitutes(self._left_counts, self._right_counts)
        slots = (
            [link for link in pair_links if (link.gloss, link.word) in self.substitutes]
            for pair_links in links
        )
        self._templates = [
            (pair, pair_slots)
            for pair, pair_slots in zip(self._clip_ids_by_pair, slots, strict=True)
            if pair_slots
        ]
        self._get_cumulative_weights = cache(self._compute_cumulative_weights)

    def _draw_pair(self, rng: random.Random) -> tuple[GlossTextPair, GlossTextPair]:
        pair, slots = rng.choice(self._templates)
        glosses, text = pair.gloss.split(), pair.text
        for slot in _draw_slots(slots, rng):
            entry = slot.gloss, slot.word
            weights = self._get_cumulative_weights(entry, slot.before, slot.after)
            ((gloss, word),) = rng.choices(list(self.substitutes[entry]), cum_weights=weights)
            if gloss not in glosses:
                glosses[slot.position] = gloss
                text = text[: slot.start] + word + text[slot.end :]
        return pair, GlossTextPair(" ".join(glosses), text)

    def _compute_cumulative_weights(
        self, entry: LexiconEntry, before: str, after: str
    ) -> list[float]:
        """Return the cumulative weights of the substitutes of `entry` between two neighbours."""
        candidates = (
            (
                similarity,
                ((substitute, before) not in self._left_counts)
                + ((substitute, after) not in self._right_counts),
            )
            for substitute, similarity in self.substitutes[entry].items()
        )
        return list(
            accumulate(
                similarity**2 * UNSEEN_NEIGHBOUR_WEIGHT**unseen_count
                for similarity, unseen_count in candidates
            )
        )


def _draw_slots[T](slots: Sequence[T], rng: random.Random) -> Iterator[T]:
    """Yield one or more of `slots`, from last to first, so that earlier ones keep their offsets."""
    required_slot = rng.choice(slots)
    for slot in reversed(slots):
        if slot == required_slot or rng.random() < SUBSTITUTION_PROBABILITY:
            yield slot


def _find_substitutes(
    *neighbour_counts: Counter[tuple[LexiconEntry, str]],
) -> dict[LexiconEntry, dict[LexiconEntry, float]]:
    """Return each entry's substitutes with their similarity in [0, 1], in descending order.

    The similarity is the geometric mean of the Bhattacharyya coefficients of the left and of the
    right neighbour distributions.
    """
    entries = sorted({entry for entry, _ in neighbour_counts[0]})
    if not entries:
        return {}
    rows, sqrt_distributions = {entry: row for row, entry in enumerate(entries)}, []
    for counts in neighbour_counts:
        columns: dict[str, int] = {}
        coordinates = [
            (rows[entry], columns.setdefault(word, len(columns))) for entry, word in counts
        ]
        count_matrix = sparse.csr_array((list(counts.values()), np.transpose(coordinates)))
        sqrt_distributions.append((count_matrix / count_matrix.sum(1)[:, None]).sqrt().tocsr())
    substitutes_by_entry = {}
    for row, entry in enumerate(entries):
        left, right = ((matrix @ matrix[[row]].T).toarray()[:, 0] for matrix in sqrt_distributions)
        similarity = np.sqrt(left * right).round(6)
        best_indices = np.argsort(-similarity, kind="stable")[: MAX_SUBSTITUTES + 1]
        similar_entries = {
            entries[index]: float(similarity[index])
            for index in best_indices
            if similarity[index] >= MIN_SIMILARITY
        }
        if substitutes := {
            substitute: value
            for substitute, value in similar_entries.items()
            if substitute[0] != entry[0]
        }:
            substitutes_by_entry[entry] = substitutes
    return substitutes_by_entry
