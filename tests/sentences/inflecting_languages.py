"""Rule-made languages with agreement. Each describes a thing that is near another.

A meaning is (subject's adjective, subject, preposition, object's adjective, object), as indices.
"""

import itertools

from slt_fairseq.sentences.pairs import GlossTextPair

ADJECTIVES = (None, 0, 1, 2, 3)
MEANINGS = list(itertools.product(ADJECTIVES, range(4), range(3), ADJECTIVES, range(5)))


def _join_words(*words):
    return " ".join(filter(None, words))


def build_italian(adjective, subject, preposition, object_adjective, thing):
    """Gender and number, in contracted articles and in adjectives after their noun."""
    subjects = [("cane", 0), ("volpe", 1), ("gatto", 0), ("capra", 1)]
    things = [("tavolo", 0), ("sedia", 1), ("ponte", 0), ("nave", 1), ("scale", 2)]
    adjectives = ["nero nera nere", "rosso rossa rosse", "verde verde verdi", "blu blu blu"]

    def build_phrase(articles, noun, index):
        word, form = noun
        return _join_words(
            articles[form], word, index is not None and adjectives[index].split()[form]
        )

    location = build_phrase(("al", "alla", "alle"), things[thing], object_adjective)
    actor = build_phrase(("un", "una"), subjects[subject], adjective)
    return f"{('Vicino', 'Davanti', 'Dietro')[preposition]} {location} dorme {actor}."


def build_russian(adjective, subject, preposition, object_adjective, thing):
    """Each preposition governs a case, which its noun and that noun's adjective show."""
    subjects = [("медведь", 0), ("змея", 1), ("волк", 0), ("мышь", 1)]
    things = [
        ("столом столе стола", 0),
        ("коробкой коробке коробки", 1),
        ("диваном диване дивана", 0),
        ("кроватью кровати кровати", 1),
        ("машиной машине машины", 1),
    ]
    stems, endings = ("бел", "чёрн", "сер", "красн"), (("ым", "ом", "ого"), ("ой", "ой", "ой"))
    (actor, actor_gender), (forms, gender) = subjects[subject], things[thing]
    return _join_words(
        ("под", "на", "около")[preposition],
        object_adjective is not None and stems[object_adjective] + endings[gender][preposition],
        forms.split()[preposition],
        "спит",
        adjective is not None and stems[adjective] + ("ый", "ая")[actor_gender],
        actor,
    )


def build_german(adjective, subject, preposition, object_adjective, thing):
    """An adjective separates each article from its noun."""
    subjects = [("Hund", 0), ("Katze", 1), ("Pferd", 2), ("Maus", 1)]
    things = [("Tisch", 0), ("Kiste", 1), ("Bett", 2), ("Mauer", 1), ("Wagen", 0)]
    stems = ("rot", "blau", "schwarz", "weiß")
    (actor, actor_gender), (location, gender) = subjects[subject], things[thing]
    return _join_words(
        ("Ein", "Eine", "Ein")[actor_gender],
        adjective is not None and stems[adjective] + ("er", "e", "es")[actor_gender],
        actor,
        "schläft",
        ("auf", "unter", "neben")[preposition],
        ("dem", "der", "dem")[gender],
        object_adjective is not None and stems[object_adjective] + "en",
        location,
    )


def build_chinese(adjective, subject, preposition, object_adjective, thing):
    """No spaces, and each noun selects a classifier, which an adjective separates from it."""
    subjects = [("猫", "只"), ("蛇", "条"), ("猴子", "只"), ("马", "匹")]
    things = [("桌子", "张"), ("椅子", "把"), ("床", "张"), ("车", "辆"), ("伞", "把")]

    def build_phrase(noun, index):
        return noun[1] + ("" if index is None else "红蓝黑白"[index] + "色的") + noun[0]

    location = build_phrase(things[thing], object_adjective) + "上下后"[preposition]
    return f"那{location}面有一{build_phrase(subjects[subject], adjective)}。"


LANGUAGES = {"it": build_italian, "ru": build_russian, "de": build_german, "zh": build_chinese}


def build_all_pairs(lang):
    """Return the language's 1,500 pairs. The glosses are opaque, and in the order of a meaning."""
    return [
        GlossTextPair(
            " ".join(f"{c}{i}" for c, i in zip("ASPAO", meaning, strict=True) if i is not None),
            LANGUAGES[lang](*meaning),
        )
        for meaning in MEANINGS
    ]
