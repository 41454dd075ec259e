"""Finds which word of a sentence, the head, determines the form of another, the dependent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import log
from typing import NamedTuple, Self

from slt_fairseq.sentences.agreement.word_forms import Word

MAX_DISTANCE = 3  # words, including function words that belong to a paradigm
MAX_VIOLATION_FRACTION = 0.1  # of the repeated observations of a head with a lemma
MIN_SURPRISAL = log(1000)  # of the confirmations, if forms were independent of heads

type Observation = tuple[str, str, str]  # a head's form, and its dependent's lemma and form
type FormCounts = Mapping[str, Counter[str]]  # by lemma
type ClassIds = Mapping[str, int | str]  # by lemma: a word class's number, or a paradigm's key


class _Relation(NamedTuple):
    dependent_class: int | str
    head_class: int | str
    side: int  # of the head
    between: tuple[int | str, ...] | None  # the classes between both; "" is other text; None is any

    def generalize(self) -> Self:
        return self._replace(between=None)


class Evidence(NamedTuple):
    is_consistent: bool
    surprisal: float

    @property
    def is_significant(self) -> bool:
        return self.is_consistent and self.surprisal >= MIN_SURPRISAL


class Dependency(NamedTuple):
    """The indices of two words in their sentence."""

    dependent: int
    head: int
    is_significant: bool

    @property
    def side(self) -> int:
        return 1 if self.head > self.dependent else -1


def compute_dependency_evidence(
    observations: Iterable[Observation], form_counts: FormCounts
) -> Evidence:
    """Test whether a head always selects the same form of a lemma."""
    groups = defaultdict[tuple[str, str], Counter[str]](Counter)
    for head, lemma, form in observations:
        if len(form_counts[lemma]) > 1:
            groups[head, lemma][form] += 1
    repeat_count, violation_count, surprisal = 0, 0, 0.0
    for (_, lemma), counts in groups.items():
        ((form, count),) = counts.most_common(1)
        repeat_count += counts.total() - 1
        violation_count += counts.total() - count
        surprisal -= (count - 1) * log(form_counts[lemma][form] / form_counts[lemma].total())
    is_consistent = bool(groups) and violation_count <= MAX_VIOLATION_FRACTION * repeat_count
    return Evidence(is_consistent, surprisal)


def find_dependencies(
    texts: Sequence[str],
    sentences: Sequence[list[Word]],
    class_ids: ClassIds,
    form_counts: FormCounts,
) -> list[list[Dependency]]:
    """Return the dependencies of each sentence, with at most one head for each word.

    Adjacent linked words agree unless train contradicts it. Others need significant evidence. Among
    several heads, one that does not depend on the word is preferred, and then an adjacent one.
    """
    candidates = [
        list(_iterate_candidates(text, words, class_ids))
        for text, words in zip(texts, sentences, strict=True)
    ]
    observations = defaultdict(list)
    for words, triples in zip(sentences, candidates, strict=True):
        for relation, dependent, head in triples:
            word = words[dependent]
            for key in relation, relation.generalize():
                observations[key].append((words[head].form, word.lemma, word.form))
    evidence = {
        relation: compute_dependency_evidence(each, form_counts)
        for relation, each in observations.items()
    }
    result = []
    for triples in candidates:
        ranks = {}
        for relation, dependent, head in triples:
            specific, general = evidence[relation], evidence[relation.generalize()]
            surprisal = max(specific.surprisal, general.surprisal * general.is_consistent)
            is_significant = surprisal >= MIN_SURPRISAL
            is_adjacent = relation.between == () and isinstance(relation.dependent_class, int)
            if specific.is_consistent and (is_significant or is_adjacent):
                ranks[Dependency(dependent, head, is_significant)] = not is_adjacent, -surprisal
        edges = {(each.dependent, each.head) for each in ranks}
        best: dict[int, Dependency] = {}
        for each in sorted(ranks, key=lambda d: ((d.head, d.dependent) in edges, ranks[d])):
            best.setdefault(each.dependent, each)
        result.append([best[index] for index in sorted(best)])
    return result


def _iterate_candidates(
    text: str, words: Sequence[Word], class_ids: ClassIds
) -> Iterator[tuple[_Relation, int, int]]:
    """Yield each word with the nearest linked word of each class, on either side."""
    classes = [class_ids[word.lemma] for word in words]
    for dependent, dependent_class in enumerate(classes):
        for side in (-1, 1):
            indices = (dependent + side * distance for distance in range(MAX_DISTANCE, 0, -1))
            nearest = {classes[index]: index for index in indices if 0 <= index < len(words)}
            for head_class, head in nearest.items():
                first, last = sorted((dependent, head))
                between = tuple(classes[first + 1 : last])
                if not between and text[words[first].end : words[last].start].strip():
                    between = ("",)
                if isinstance(head_class, int):
                    yield _Relation(dependent_class, head_class, side, between), dependent, head
