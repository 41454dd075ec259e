"""Predicts a dependent's form from its head, also for combinations that train lacks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import log

from slt_fairseq.sentences.agreement.dependencies import Dependency, FormCounts
from slt_fairseq.sentences.agreement.word_forms import Word, count_common_prefix

MAX_HEADS_PER_FEATURE = 300  # bounds the quadratic comparison
ENDING_WEIGHT = 0.3  # evidence from each of two heads' last two letters, if they are equal

type FormTable = dict[tuple[str, int], str]  # a dependent's form, by its lemma and the head's side


class Inflector:
    """Merges heads into agreement classes, such as the feminine singular, which share one table.

    Heads are merged in descending order of the surprisal of the forms that both select, unless
    their tables conflict.
    """

    def __init__(
        self,
        sentences: Sequence[list[Word]],
        dependencies: Sequence[list[Dependency]],
        form_counts: FormCounts,
    ) -> None:
        counts = defaultdict[tuple[str, str, int], Counter[str]](Counter)
        for words, sentence_dependencies in zip(sentences, dependencies, strict=True):
            for each in sentence_dependencies:
                word = words[each.dependent]
                counts[words[each.head].form, word.lemma, each.side][word.form] += 1
        self._tables: dict[str, FormTable] = {w.form: {} for words in sentences for w in words}
        for (head, lemma, side), forms in counts.items():
            ((form, count),) = forms.most_common(1)
            if 2 * count > forms.total():
                self._tables[head][lemma, side] = form
        self._merge_tables(form_counts)
        self._distinct_tables = list({id(t): t for t in self._tables.values() if t}.values())
        self.predict_form = cache(self._predict_form)

    def _merge_tables(self, form_counts: FormCounts) -> None:
        heads_by_feature = defaultdict(list)
        for head, table in self._tables.items():
            for (lemma, side), form in table.items():
                surprisal = log(form_counts[lemma].total() / form_counts[lemma][form])
                heads_by_feature[f"{lemma} {side} {form}", surprisal].append(head)
            for length in range(1, min(3, len(head))):
                heads_by_feature[head[-length:], ENDING_WEIGHT].append(head)
        weights = defaultdict[tuple[str, str], float](float)
        for (_, weight), heads in heads_by_feature.items():
            for pair in combinations(heads[:MAX_HEADS_PER_FEATURE], 2) if weight else ():
                weights[pair] += weight
        members = {head: [head] for head in self._tables}
        # One common letter is too little evidence on its own.
        pairs = (pair for pair, weight in weights.items() if weight != ENDING_WEIGHT)
        for first, second in sorted(pairs, key=lambda pair: -weights[pair]):
            table, other = self._tables[first], self._tables[second]
            if table is not other and all(table.get(key, f) == f for key, f in other.items()):
                table |= other
                members[first] += members[second]
                for head in members[second]:
                    self._tables[head], members[head] = table, members[first]

    def _predict_form(self, head: str, lemma: str, side: int) -> str | None:
        """Return the form of `lemma` that agrees with `head` on `side` of it, or None if unknown.

        A form that train lacks is built by analogy, as in negro : negra :: blanco : blanca, if all
        analogies give the same one.
        """
        table, key = self._tables.get(head, {}), (lemma, side)
        if key in table:
            return table[key]
        forms = {
            _apply_analogy(other[model], table[model], other[key])
            for other in self._distinct_tables
            if key in other
            for model in table.keys() & other.keys()
        } - {None}
        return forms.pop() if len(forms) == 1 else None


def _apply_analogy(source: str, target: str, form: str) -> str | None:
    """Apply the change from `source` to `target` to `form`, if it ends like `source`."""
    stem_length = count_common_prefix(source, target)
    ending = source[stem_length:]
    if stem_length and form.endswith(ending or source[-1]) and len(form) > len(ending):
        return form.removesuffix(ending) + target[stem_length:]
    return None
