"""Renames discovered glosses to those of a boundary table, so that both share one vocabulary."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from slt_fairseq.discovery.output import DiscoveredGlosses, SpottedSign
from slt_fairseq.signs.boundary_table import KnownSign

MIN_MATCH_COUNT = 2  # a single sign may have been spotted at the wrong time


def rename_glosses(
    glosses: DiscoveredGlosses,
    known: Mapping[str, Sequence[KnownSign]],
    given_glosses: Collection[str],
) -> DiscoveredGlosses:
    """Give each discovered gloss the name of the `known` signs on which it is mostly spotted.

    A name that the table and discovery share, or one of `given_glosses`, is not changed. Nor is
    a discovered name given to another gloss: such rows are corrections of single signs.
    """
    match_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for clip_id, known_signs in known.items():
        for sign in glosses.train.get(clip_id, ()):
            middle = (sign.start + sign.end) / 2
            match_counts[sign.gloss].update(
                each.gloss for each in known_signs if each.start <= middle < each.end
            )
    fixed_names = {sign.gloss for signs in known.values() for sign in signs}.union(given_glosses)
    names = {
        gloss: name
        for gloss, counts in match_counts.items()
        for name, count in counts.items()
        if count >= MIN_MATCH_COUNT and count > counts.total() / 2
        if gloss not in fixed_names and name not in glosses.words
    }
    words: defaultdict[str, list[str]] = defaultdict(list)
    for gloss, forms in glosses.words.items():
        words[names.get(gloss, gloss)] += forms
    return DiscoveredGlosses(
        _rename_signs(glosses.train, names), _rename_signs(glosses.dev, names), words
    )


def _rename_signs(
    signs_by_id: Mapping[str, Sequence[SpottedSign]], names: Mapping[str, str]
) -> dict[str, list[SpottedSign]]:
    return {
        clip_id: [sign._replace(gloss=names.get(sign.gloss, sign.gloss)) for sign in signs]
        for clip_id, signs in signs_by_id.items()
    }
