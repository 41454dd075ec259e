"""Finds paradigms of unsigned words that vary with a linked word, such as del, de la and de las.

Two runs of words are forms of one paradigm if they follow the same words, never precede the same
linked word, and look alike. The mirrored case is that of a particle after its noun.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from math import sqrt
from typing import NamedTuple

from slt_fairseq.sentences.agreement.dependencies import compute_dependency_evidence
from slt_fairseq.sentences.agreement.word_forms import Word, compute_similarity
from slt_fairseq.sentences.lexicon import MIN_LINK_COUNT, find_unit_spans
from slt_fairseq.sentences.segmentation import Segmenter

MAX_RUN_UNITS = 2
MAX_HEAD_DISTANCE = 2  # linked words, so that an adjective may separate an article from its noun
MAX_RUNS = 40  # the most frequent ones beside each word class
MIN_CONTEXT_SIMILARITY = 0.5  # Bhattacharyya coefficient of what is on the far side of two runs


class _Run(NamedTuple):
    sentence_index: int
    start: int
    end: int
    form: str
    head: str  # the form of the linked word that it may agree with
    context: int | str  # the unit or word class on its far side


def add_function_words(
    texts: Sequence[str],
    sentences: Sequence[list[Word]],
    class_ids: Mapping[str, int],
    segmenter: Segmenter | None,
) -> list[list[Word]]:
    """Return `sentences` with the function words that belong to a paradigm."""
    runs_by_head_class = defaultdict(list)
    for index, (text, words) in enumerate(zip(texts, sentences, strict=True)):
        for key, run in _iterate_runs(index, text, words, class_ids, segmenter):
            runs_by_head_class[key].append(run)
    paradigms = [each for runs in runs_by_head_class.values() for each in _find_paradigms(runs)]
    # The largest paradigm goes first, so that "de la" is not split by that of "la" and "las".
    paradigms.sort(key=lambda runs: (-len(runs), sum(len(run.form) for run in runs)))
    result = [list(words) for words in sentences]
    for runs in paradigms:
        lemma = " | ".join(sorted({run.form for run in runs}))  # no gloss has a space
        for index, start, end, form, *_ in runs:
            if all(end <= word.start or word.end <= start for word in result[index]):
                result[index].append(Word(start, end, lemma, form))
    return [sorted(words) for words in result]


def _iterate_runs(
    index: int,
    text: str,
    words: Sequence[Word],
    class_ids: Mapping[str, int],
    segmenter: Segmenter | None,
) -> Iterator[tuple[tuple[int, int], _Run]]:
    """Yield each run at either end of a gap between `words`, with its head's side and class."""
    units = find_unit_spans(text, segmenter)
    padded = [Word(0, 0, "", ""), *words, Word(len(text), len(text), "", "")]
    for gap_index, (left, right) in enumerate(pairwise(padded)):
        gap = [unit for unit in units if left.end <= unit[0] and unit[1] <= right.start]
        for side, spans, heads, far_word in (
            (1, gap[::-1], words[gap_index:], left),
            (-1, gap, words[:gap_index][::-1], right),
        ):
            nearest = {class_ids[head.lemma]: head for head in heads[:MAX_HEAD_DISTANCE][::-1]}
            for count in range(1, min(MAX_RUN_UNITS, len(spans)) + 1):
                start, end = min(spans[:count])[0], max(spans[:count])[1]
                form = text[start:end] if start else text[0].lower() + text[1:end]
                context: int | str = class_ids.get(far_word.lemma, "")
                if count < len(spans):
                    context = text[slice(*spans[count])].casefold()
                for class_id, head in nearest.items():
                    yield (side, class_id), _Run(index, start, end, form, head.form, context)


def _find_paradigms(runs: Sequence[_Run]) -> Iterator[list[_Run]]:
    """Yield the occurrences of each paradigm among the `runs` beside one word class."""
    counts = Counter(run.form for run in runs)
    forms = [form for form, count in counts.most_common(MAX_RUNS) if count >= MIN_LINK_COUNT]
    heads, contexts = defaultdict(set), defaultdict[str, Counter[int | str]](Counter)
    for run in runs:
        heads[run.form].add(run.head)
        contexts[run.form][run.context] += 1

    def can_alternate(first: str, second: str) -> bool:
        overlap = sum(sqrt(count * contexts[second][key]) for key, count in contexts[first].items())
        similarity = overlap / sqrt(counts[first] * counts[second])
        return heads[first].isdisjoint(heads[second]) and similarity >= MIN_CONTEXT_SIMILARITY

    groups: dict[str, tuple[str, ...]] = {form: (form,) for form in forms}
    candidates = [pair for pair in combinations(forms, 2) if can_alternate(*pair)]
    for first, second in sorted(candidates, key=lambda pair: -compute_similarity(*pair)):
        if all(can_alternate(a, b) for a in groups[first] for b in groups[second]):
            merged = groups[first] + groups[second]
            groups |= dict.fromkeys(merged, merged)
    for group in dict.fromkeys(groups.values()):
        members: list[_Run] = [run for run in runs if run.form in group] if len(group) > 1 else []
        observations = [(run.head, "", run.form) for run in members]
        form_counts = {"": Counter(run.form for run in members)}
        if compute_dependency_evidence(observations, form_counts).is_significant:
            yield members
