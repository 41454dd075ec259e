"""Generates pairs for the glosses of a sign dictionary that no training sentence has.

Nothing is known about where such a word may stand. So it is put into every kind of slot, and the
model has to learn it from its sign.
"""

import logging
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from slt_fairseq.sentences.lexicon import GlossWordLink, find_links
from slt_fairseq.sentences.pairs import GlossTextPair

logger = logging.getLogger(__name__)

type SourcedPair = tuple[GlossTextPair, str]  # with the id of the clip that it was made from

MAX_TEMPLATE_COUNT = 2000  # recombined pairs that add to the training pairs as templates
MIN_PAIRS_PER_WORD = 50  # with fewer, a word is unlikely to be learned
MAX_ATTEMPTS_PER_PAIR = 5
OVERSAMPLING_FACTOR = 3  # a new word occurs in no real clip, and has few examples of its sign


def generate_new_word_pairs(
    new_words: Mapping[str, str],
    train: Sequence[SourcedPair],
    recombined: Sequence[SourcedPair],
    substitute_counts: Mapping[str, int],
    max_count: int,
    seed: int,
) -> Iterator[SourcedPair]:
    """Yield up to `max_count` pairs, but one at least for each gloss and word of `new_words`.

    Each word gets `OVERSAMPLING_FACTOR` times the pairs of the mean gloss with substitutes in
    `recombined`, and all together no more than it holds, unless `MIN_PAIRS_PER_WORD` needs more.
    A slot is weighted by its gloss's `substitute_counts`: a new word likelier joins a large class.
    """
    templates = list(dict([*train, *recombined[:MAX_TEMPLATE_COUNT]]).items())
    links = find_links([pair for pair, _ in templates])
    slots = [(*each, link) for each, own in zip(templates, links, strict=True) for link in own]
    if not slots:
        logger.warning(
            "no word of train could be linked to a gloss, so there is no slot for the dictionary's "
            "new words; give sentences with them as --pairs"
        )
        return
    weights = list(accumulate(substitute_counts.get(link.gloss, 0) + 1 for *_, link in slots))
    counts = Counter(gloss for pair, _ in recombined for gloss in pair.gloss.split())
    mean_count = sum(map(counts.__getitem__, substitute_counts)) // max(1, len(substitute_counts))
    count = min(OVERSAMPLING_FACTOR * mean_count, len(recombined) // len(new_words))
    count = max(1, min(max(count, MIN_PAIRS_PER_WORD), max_count // len(new_words)))
    if count < MIN_PAIRS_PER_WORD:
        logger.warning(
            f"each of the dictionary's {len(new_words):,} new words gets only {count} pairs; raise "
            "--recombine_amount, or list fewer signs"
        )
    rng = random.Random(seed)
    for gloss, word in new_words.items():
        sampled = rng.choices(slots, cum_weights=weights, k=MAX_ATTEMPTS_PER_PAIR * count)
        pairs = {_fill_slot(pair, slot, gloss, word): clip_id for pair, clip_id, slot in sampled}
        yield from list(pairs.items())[:count]


def _fill_slot(pair: GlossTextPair, slot: GlossWordLink, gloss: str, word: str) -> GlossTextPair:
    glosses = pair.gloss.split()
    glosses[slot.position] = gloss
    if slot.word[:1].isupper() and not any(map(str.isalnum, pair.text[: slot.start])):
        word = word[:1].upper() + word[1:]
    return GlossTextPair(" ".join(glosses), pair.text[: slot.start] + word + pair.text[slot.end :])
