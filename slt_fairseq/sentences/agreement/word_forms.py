"""Links each gloss to all inflected forms of its word, and finds them in the training pairs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from slt_fairseq.sentences.lexicon import MIN_LINK_COUNT, WordCandidate, iterate_word_candidates
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.segmentation import Segmenter
from slt_fairseq.text.cleaning import compute_sentence_key

MIN_GLOSS_FRACTION = 0.8  # of a form's sentences, which have the gloss
MIN_COVERAGE = 0.5  # of a gloss's sentences, which have one of its forms
MIN_FORM_SIMILARITY = 0.65  # difflib's ratio between two forms without a common prefix
MIN_BOUND_FRACTION = 0.9  # of a character's occurrences, which are beside words that always have it
MIN_SEED_COVERAGE = 0.15  # of a gloss's sentences, which have its most frequent form
MAX_SEED_FORMS = 20  # the most frequent forms of a gloss, each of which starts a candidate group

type FormGroup = tuple[str, ...]
type SentenceCounts = Mapping[str, Counter[int]]  # a form's occurrences in each sentence


class Word(NamedTuple):
    """Characters `start` to `end` of a sentence: a linked word, or a run of function words."""

    start: int
    end: int
    lemma: str  # the gloss, or the key of a paradigm of function words
    form: str
    gloss_index: int | None = None  # None for function words, and unless the gloss occurs once


def link_word_forms(
    pairs: Sequence[GlossTextPair], segmenter: Segmenter | None
) -> list[list[Word]]:
    """Return the linked words of each of `pairs`, in text order."""
    candidates = [list(iterate_word_candidates(pair.text, segmenter)) for pair in pairs]
    groups = _choose_form_groups(pairs, candidates, merges_forms=segmenter is None)
    glosses_by_form = {form: gloss for gloss, forms in groups.items() for form in forms}
    inner_forms = {
        pair.text[word.start : word.end]
        for pair, words in zip(pairs, candidates, strict=True)
        for _, word in words
        if word.start
    }
    sentences = []
    for pair, words in zip(pairs, candidates, strict=True):
        glosses, links = pair.gloss.split(), list[Word]()
        unsigned = (glosses_by_form[key] for key, _ in words if key in glosses_by_form)
        for gloss in dict.fromkeys([*glosses, *unsigned]):
            spans = [word for key, word in words if key in groups.get(gloss, ())]
            index = glosses.index(gloss) if len(spans) == glosses.count(gloss) == 1 else None
            for start, end, *_ in spans:
                form = pair.text[start:end]
                if form not in inner_forms and not start:  # capitalised only by its position
                    form = form[0].lower() + form[1:]
                if all(end <= link.start or link.end <= start for link in links):
                    links.append(Word(start, end, gloss, form, index))
        sentences.append(sorted(links))
    for side in (1, -1) if segmenter else ():
        while _absorb_bound_characters([pair.text for pair in pairs], sentences, side):
            pass
    return sentences


def _choose_form_groups(
    pairs: Sequence[GlossTextPair],
    candidates: Sequence[Sequence[tuple[str, WordCandidate]]],
    *,
    merges_forms: bool,
) -> dict[str, FormGroup]:
    """Return the case-folded forms of each gloss.

    A noun ties with an article that only it takes. The tie goes to the form whose neighbours are
    also those of other glosses' words.
    """
    by_gloss, by_form = (defaultdict[str, Counter[int]](Counter) for _ in range(2))
    units, neighbours = {}, defaultdict[str, list[tuple[int, str]]](list)
    for index, (pair, words) in enumerate(zip(pairs, candidates, strict=True)):
        for gloss in pair.gloss.split():
            by_gloss[gloss][index] += 1
        for form, word in words:
            by_form[form][index] += 1
            units[form] = [unit.casefold() for unit in word.units]
            neighbours[form] += [(-1, word.before.casefold()), (1, word.after.casefold())]

    best_groups = {}
    for gloss, gloss_counts in by_gloss.items():
        indices = gloss_counts.keys()
        counts = Counter(form for index in indices for form in dict(candidates[index]))
        forms = [f for f, count in counts.items() if count >= MIN_GLOSS_FRACTION * len(by_form[f])]
        forms.sort(key=lambda form: (-counts[form], form))
        scores = {}
        for seed in (
            f for f in forms[:MAX_SEED_FORMS] if counts[f] >= MIN_SEED_COVERAGE * len(indices)
        ):
            group = _collect_similar_forms(
                seed, forms if merges_forms else (), by_form, gloss_counts
            )
            covered = set().union(*(by_form[form] for form in group))
            if len(covered & indices) >= max(MIN_LINK_COUNT, MIN_COVERAGE * len(indices)):
                # A span of several units must not start or end with one that other words share.
                edge_count = max(len(by_form[units[seed][i]].keys() - indices) for i in (0, -1))
                scores[group] = -len(covered ^ indices), -edge_count, len(units[seed])
        if scores:
            best_groups[gloss] = [g for g, score in scores.items() if score == max(scores.values())]

    known_neighbours = {
        neighbour
        for groups in best_groups.values()
        if len(groups) == 1
        for form in groups[0]
        for neighbour in neighbours[form]
    }

    def score_neighbours(group: FormGroup) -> tuple[float, int]:
        matches = [each in known_neighbours for form in group for each in neighbours[form]]
        return sum(matches) / len(matches), len(group[0])

    return {gloss: max(groups, key=score_neighbours) for gloss, groups in best_groups.items()}


def _collect_similar_forms(
    seed: str, forms: Sequence[str], by_form: SentenceCounts, gloss_counts: Counter[int]
) -> FormGroup:
    """Return `seed`, and those of `forms` that resemble it and explain a further gloss."""
    with_stem = [
        form
        for form in forms
        if count_common_prefix(seed, form) >= max(2, min(len(seed), len(form)) / 2)
    ]
    group, unexplained = [seed], gloss_counts - by_form[seed]
    for form in dict.fromkeys([*with_stem, *forms]):
        if (
            form != seed
            and any(index in unexplained for index in by_form[form])
            and (form in with_stem or compute_similarity(seed, form) >= MIN_FORM_SIMILARITY)
        ):
            group.append(form)
            unexplained -= by_form[form]
    return tuple(sorted(group))


def _absorb_bound_characters(texts: Sequence[str], sentences: list[list[Word]], side: int) -> bool:
    """Extend words by a character on `side` that belongs to them. Return whether any did.

    Without spaces, a gloss is linked to its exclusive characters, such as 桌 of 桌子. A character
    belongs to a word if it is always beside it, and occurs almost only beside such words.
    """

    def get_neighbour(text: str, words: Sequence[Word], word: Word) -> str:
        index = word.end if side > 0 else word.start - 1
        is_free = 0 <= index < len(text) and not any(w.start <= index < w.end for w in words)
        return text[index] if is_free and compute_sentence_key(text[index]) else ""

    neighbours, free_counts = defaultdict(list), Counter("".join(texts))
    for text, words in zip(texts, sentences, strict=True):
        for word in words:
            neighbours[word.lemma].append(get_neighbour(text, words, word))
            free_counts.subtract(word.form)
    constant = {lemma: each for lemma, each in neighbours.items() if len(set(each)) == 1}
    bound_counts = Counter(character for each in constant.values() for character in each)
    bound = {
        lemma: character
        for lemma, (character, *_) in constant.items()
        if character and bound_counts[character] >= MIN_BOUND_FRACTION * free_counts[character]
    }
    for text, words in zip(texts, sentences, strict=True):
        for index, word in enumerate(words):
            if word.lemma in bound and get_neighbour(text, words, word):
                start, end = word.start - (side < 0), word.end + (side > 0)
                words[index] = word._replace(start=start, end=end, form=text[start:end])
    return bool(bound)


def count_common_prefix(first: str, second: str) -> int:
    mismatches = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))


def compute_similarity(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second, autojunk=False).ratio()
