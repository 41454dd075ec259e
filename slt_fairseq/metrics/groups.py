"""Groups the clips that share a reference sentence, since their errors are not independent."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def assign_groups(reference_keys: Sequence[Sequence[str]]) -> list[int]:
    """Return each clip's group index, given the sentence key of each of its references.

    Clips with a key in common share a group. The indices do not depend on the order of the clips.

    >>> assign_groups([["b"], ["a"], ["c", "b"], ["c"]])
    [1, 0, 1, 1]
    """
    parents = {key: key for keys in reference_keys for key in keys}

    def find_root(key: str) -> str:
        while (parent := parents[key]) != key:
            parents[key], key = parents[parent], parent
        return key

    for keys in reference_keys:
        clip_roots = set(map(find_root, keys))
        parents.update(dict.fromkeys(clip_roots, min(clip_roots)))
    roots = [find_root(keys[0]) for keys in reference_keys]
    indices = {root: index for index, root in enumerate(sorted(set(roots)))}
    return [indices[root] for root in roots]


def sum_groups(statistics: ArrayLike, groups: Sequence[int]) -> np.ndarray:
    """Sum (clips, columns) statistics to (groups, columns)."""
    rows = np.asarray(statistics, np.float64)
    sums = np.zeros((max(groups) + 1, rows.shape[1]))
    np.add.at(sums, np.asarray(groups), rows)
    return sums
