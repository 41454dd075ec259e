"""A small sign language and its English translations.

Signs come in the order time, place, object, adjective, number, subject, verb, modal, negation,
question word. English orders them otherwise, and adds articles, auxiliaries and inflection.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from slt_fairseq.simulator.seeds import compute_stable_hash

SIGNS_PER_SENTENCE, WORDS_PER_SENTENCE = range(3, 8), range(5, 13)

_PRONOUNS = {"I": "i", "YOU": "you", "WE": "we", "THEY": "they"}
_PEOPLE = {
    "MOTHER": "my mother",
    "TEACHER": "the teacher",
    "CHILD": "the child",
    "FRIEND": "our friend",
    "FATHER": "my father",
    "DOCTOR": "the doctor",
}
_PLACES = {
    "HOME": "at home",
    "SCHOOL": "at school",
    "MARKET": "at the market",
    "PARK": "in the park",
}
_OBJECTS = "BOOK APPLE DOG CAKE LETTER BAG EGG CAT CAR BOX SANDWICH KEY CHAIR".split()  # noqa: SIM905
_FOOD, _DOCUMENTS = ("APPLE", "CAKE", "EGG", "SANDWICH"), ("BOOK", "LETTER")
# Each verb's past tense, and the objects that it takes.
_VERBS = {
    "BUY": ("bought", _OBJECTS),
    "EAT": ("ate", _FOOD),
    "SEE": ("saw", _OBJECTS),
    "READ": ("read", _DOCUMENTS),
    "FIND": ("found", _OBJECTS),
    "BRING": ("brought", _OBJECTS),
    "COOK": ("cooked", _FOOD),
    "SELL": ("sold", _OBJECTS),
    "WASH": ("washed", ("APPLE", "DOG", "BAG", "CAR", "CHAIR")),
    "WRITE": ("wrote", _DOCUMENTS),
    "LOSE": ("lost", _OBJECTS),
    "FEED": ("fed", ("DOG", "CAT")),
}
# Each modal's plain form, third person and past tense. "To" and the verb follow it.
_MODALS = {"WANT": ("want", "wants", "wanted"), "MUST": ("have", "has", "had")}

# The slots in sign order, each with its fill probability and its glosses by descending frequency.
_SLOTS = {
    "time": (0.5, ["YESTERDAY", "TOMORROW", "TODAY"]),
    "place": (0.3, list(_PLACES)),
    "object": (1.0, _OBJECTS),
    "adjective": (0.42, ["BIG", "NEW", "SMALL", "OLD", "RED", "GOOD"]),
    "number": (0.27, ["TWO", "MANY", "THREE"]),
    "subject": (1.0, [*_PRONOUNS, *_PEOPLE]),
    "verb": (1.0, list(_VERBS)),
    "modal": (0.22, list(_MODALS)),
    "negation": (0.22, ["NOT"]),
    "question": (0.22, ["WHY", "WHERE", "WHEN"]),
}
_SLOT_BY_GLOSS = {gloss: slot for slot, (_, glosses) in _SLOTS.items() for gloss in glosses}
_SLOT_BY_QUESTION_WORD = {"WHERE": "place", "WHEN": "time"}
_ZIPF_EXPONENT = 0.7
_MAX_CONSECUTIVE_REJECTIONS = 20_000  # consecutive invalid or duplicate samples

GLOSSES = tuple(_SLOT_BY_GLOSS)

GlossSequence = tuple[str, ...]


def translate_glosses(glosses: Sequence[str]) -> str:
    """Return the one English sentence for a sentence of the language.

    >>> translate_glosses("YESTERDAY BOOK RED TWO TEACHER BUY NOT".split())
    'the teacher did not buy two red books yesterday'
    """
    slots = dict.fromkeys(_SLOTS, "") | {_SLOT_BY_GLOSS[gloss]: gloss for gloss in glosses}
    subject = (_PRONOUNS | _PEOPLE)[slots["subject"]]
    auxiliary, verb = _build_verb_phrase(slots)
    prefix = [slots["question"], auxiliary, subject] if slots["question"] else [subject, auxiliary]
    suffix = [_build_object_phrase(slots), _PLACES.get(slots["place"], ""), slots["time"]]
    return " ".join(filter(None, [*prefix, slots["negation"], verb, *suffix])).lower()


def _add_s_suffix(word: str) -> str:
    return word + ("es" if word.endswith(("sh", "ch", "x")) else "s")


def _build_verb_phrase(slots: dict[str, str]) -> tuple[str, str]:
    """Return the auxiliary, if any, and the verbs. The time sign sets the tense."""
    verb = slots["verb"].lower()
    forms, infinitive = (verb, _add_s_suffix(verb), _VERBS[slots["verb"]][0]), ""
    if slots["modal"]:
        forms, infinitive = _MODALS[slots["modal"]], f" to {verb}"
    if slots["time"] == "TOMORROW":
        return "will", forms[0] + infinitive
    form_index = 2 if slots["time"] == "YESTERDAY" else int(slots["subject"] in _PEOPLE)
    if slots["negation"] or slots["question"]:
        return ("do", "does", "did")[form_index], forms[0] + infinitive
    return "", forms[form_index] + infinitive


def _build_object_phrase(slots: dict[str, str]) -> str:
    noun = f"{slots['adjective']} {slots['object']}".strip().lower()
    if slots["number"]:
        return f"{slots['number']} {_add_s_suffix(noun)}"
    if slots["question"] or slots["negation"]:
        return f"the {noun}"
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def _is_valid_sentence(slots: dict[str, str]) -> bool:
    return (
        len(slots) in SIGNS_PER_SENTENCE
        and slots["object"] in _VERBS[slots["verb"]][1]
        and _SLOT_BY_QUESTION_WORD.get(slots.get("question", "")) not in slots
        and len(translate_glosses(list(slots.values())).split()) in WORDS_PER_SENTENCE
    )


def generate_gloss_sequences(
    seed: int,
    stream_name: str,
    excluded: Collection[GlossSequence] = (),
    vocabulary: Collection[str] = GLOSSES,
) -> Iterator[GlossSequence]:
    """Yield distinct random sentences over `vocabulary`, except `excluded`, until exhausted."""
    rng = random.Random(compute_stable_hash(seed, "sentences", stream_name))
    slot_distributions = []
    for slot, (probability, glosses) in _SLOTS.items():
        ranks = {gloss: rank for rank, gloss in enumerate(glosses, 1) if gloss in vocabulary}
        if ranks:
            weights = list(accumulate(rank**-_ZIPF_EXPONENT for rank in ranks.values()))
            slot_distributions.append((slot, probability, list(ranks), weights))
    seen, rejection_count = set(excluded), 0
    while rejection_count < _MAX_CONSECUTIVE_REJECTIONS:
        slots = {
            slot: rng.choices(glosses, cum_weights=weights)[0]
            for slot, probability, glosses, weights in slot_distributions
            if rng.random() < probability
        }
        sentence = tuple(slots.values())
        rejection_count += 1
        if sentence not in seen and _is_valid_sentence(slots):
            seen.add(sentence)
            rejection_count = 0
            yield sentence
