"""The word classes and agreement of a training set, and substitution under them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from slt_fairseq.sentences.agreement.dependencies import find_dependencies
from slt_fairseq.sentences.agreement.function_words import add_function_words
from slt_fairseq.sentences.agreement.inflection import Inflector
from slt_fairseq.sentences.agreement.word_classes import WordClasses
from slt_fairseq.sentences.agreement.word_forms import link_word_forms
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.segmentation import Segmenter
from slt_fairseq.text.unspaced_scripts import has_unspaced_script

MIN_AGREEMENT_FRACTION = 0.5  # of the pairs, in which a dependency is significant
MIN_REPRODUCED_FRACTION = 0.5
MAX_SOURCE_PAIRS = 4  # from which each pair may be reproduced
MAX_AGREEMENT_ROUNDS = 3  # as from a preposition to its noun, and from that to an adjective


class AgreementGrammar:
    """Learned from `pairs` with distinct texts."""

    def __init__(self, pairs: Sequence[GlossTextPair]) -> None:
        self.pairs, texts = pairs, [pair.text for pair in pairs]
        segmenter = Segmenter(texts) if has_unspaced_script(texts) else None
        linked = link_word_forms(pairs, segmenter)
        self.classes = WordClasses(pairs, linked)
        self.sentences = add_function_words(texts, linked, self.classes.ids, segmenter)
        self.form_counts = defaultdict[str, Counter[str]](Counter)
        for words in self.sentences:
            for word in words:
                self.form_counts[word.lemma][word.form] += 1
        class_ids = {lemma: self.classes.ids.get(lemma, lemma) for lemma in self.form_counts}
        self._dependencies = find_dependencies(texts, self.sentences, class_ids, self.form_counts)

    def is_reliable(self) -> bool:
        """Return whether most sentences show agreement, and substitution reproduces most."""
        count = sum(any(each.is_significant for each in found) for found in self._dependencies)
        return count >= MIN_AGREEMENT_FRACTION * len(
            self.pairs
        ) > 0 and self.count_reproduced_pairs() >= MIN_REPRODUCED_FRACTION * len(self.pairs)

    def count_reproduced_pairs(self) -> int:
        """Count the pairs that result from substitution in another with the same word classes."""
        indices_by_pattern = defaultdict(list)
        for index, pair in enumerate(self.pairs):
            pattern = tuple(self.classes.ids.get(gloss, gloss) for gloss in pair.gloss.split())
            if self.list_slots(index):
                indices_by_pattern[pattern].append(index)
        count = 0
        for indices in indices_by_pattern.values():
            for position, target in enumerate(indices):
                others = indices[position + 1 : position + 1 + MAX_SOURCE_PAIRS]
                others += indices[:position][: MAX_SOURCE_PAIRS - len(others)]
                count += any(self._can_reproduce(source, self.pairs[target]) for source in others)
        return count

    def list_slots(self, pair_index: int) -> list[int]:
        """Return the indices of the replaceable words; none if a word or gloss is missing."""
        words, glosses = self.sentences[pair_index], self.pairs[pair_index].gloss.split()
        linked = sorted(word.lemma for word in words if word.lemma in self.classes.ids)
        if linked != sorted(gloss for gloss in glosses if gloss in self.classes.ids):
            return []
        return [index for index, word in enumerate(words) if word.gloss_index is not None]

    def _can_reproduce(self, source_index: int, target: GlossTextPair) -> bool:
        glosses = target.gloss.split()
        new_glosses = {
            index: glosses[word.gloss_index]
            for index, word in enumerate(self.sentences[source_index])
            if word.gloss_index is not None and glosses[word.gloss_index] != word.lemma
        }
        return self.substitute_glosses(source_index, new_glosses) == target

    @cached_property
    def _inflector(self) -> Inflector:
        return Inflector(self.sentences, self._dependencies, self.form_counts)

    def get_commonest_form(self, lemma: str) -> str:
        return self.form_counts[lemma].most_common(1)[0][0]

    def substitute_glosses(
        self, pair_index: int, glosses_by_word_index: Mapping[int, str]
    ) -> GlossTextPair | None:
        """Return a pair with some words replaced, or None if train does not determine its forms."""
        (gloss, text), words = self.pairs[pair_index], self.sentences[pair_index]
        if (forms := self._inflect_words(pair_index, glosses_by_word_index)) is None:
            return None
        glosses = gloss.split()
        for index, word in reversed(list(enumerate(words))):
            if word.gloss_index is not None:
                glosses[word.gloss_index] = glosses_by_word_index.get(index, word.lemma)
            form = forms[index]
            if text[word.start : word.end] != word.form:
                form = form[0].upper() + form[1:]
            text = text[: word.start] + form + text[word.end :]
        return GlossTextPair(" ".join(glosses), text)

    def _inflect_words(self, pair_index: int, new_glosses: Mapping[int, str]) -> list[str] | None:
        words, dependencies = self.sentences[pair_index], self._dependencies[pair_index]
        lemmas = [new_glosses.get(index, word.lemma) for index, word in enumerate(words)]
        forms = [
            self.get_commonest_form(lemmas[index]) if index in new_glosses else word.form
            for index, word in enumerate(words)
        ]
        dependents = {each.dependent for each in dependencies}
        if any(len(self.form_counts[lemmas[i]]) > 1 for i in new_glosses.keys() - dependents):
            return None
        for _ in range(MAX_AGREEMENT_ROUNDS + 1):
            is_consistent = True
            for each in dependencies:
                index, head_form = each.dependent, forms[each.head]
                form: str | None = words[index].form
                if index in new_glosses or head_form != words[each.head].form:
                    form = self._inflector.predict_form(head_form, lemmas[index], each.side)
                is_consistent &= form == forms[index]
                forms[index] = form or forms[index]
            if is_consistent:
                return forms
        return None
