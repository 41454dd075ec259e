"""Names discovered units in the vocabulary of the clips that have glosses."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby, product

MIN_DICE_COEFFICIENT = 0.15
MIN_LINKED_FRACTION = 0.5  # of the glossed clips in which a unit was spotted


def link_given_glosses(clips: Sequence[tuple[Collection[int], Collection[str]]]) -> dict[int, str]:
    """Return the gloss of each unit that has one, from glossed clips' spotted units and glosses.

    In each clip, units and glosses are paired one to one, in order of their Dice coefficient
    over all `clips`. So a unit is not named after a gloss that another unit explains better.
    A pair that ties with a rival is not linked, since the clips do not tell the two apart.
    """
    pair_lists = [
        list(product(sorted(set(units)), sorted(set(glosses)))) for units, glosses in clips
    ]
    unit_counts = Counter(unit for units, _ in clips for unit in set(units))
    gloss_counts = Counter(gloss for _, glosses in clips for gloss in set(glosses))
    dice = {
        (unit, gloss): 2 * count / (unit_counts[unit] + gloss_counts[gloss])
        for (unit, gloss), count in Counter(p for pairs in pair_lists for p in pairs).items()
    }
    link_counts: Counter[tuple[int, str]] = Counter()
    for pairs in pair_lists:
        linked: set[int | str] = set()
        for _, tied in groupby(sorted(pairs, key=dice.__getitem__, reverse=True), dice.get):
            free_pairs = [pair for pair in tied if linked.isdisjoint(pair)]
            uses = Counter(item for pair in free_pairs for item in pair)
            link_counts.update(pair for pair in free_pairs if uses[pair[0]] == uses[pair[1]] == 1)
            linked.update(uses)
    return {
        unit: gloss
        for (unit, gloss), count in reversed(link_counts.most_common())
        if count >= MIN_LINKED_FRACTION * unit_counts[unit]
        and dice[unit, gloss] >= MIN_DICE_COEFFICIENT / count
    }
