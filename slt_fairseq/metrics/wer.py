"""Word error rate, aligned with the costs of NIST's sclite."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SUBSTITUTION_COST = 4
INSERTION_COST = 3
DELETION_COST = 3


class EditCounts(NamedTuple):
    substitutions: int
    deletions: int
    insertions: int


def compute_error_rate(edits: float, reference_tokens: float) -> float:
    """Return a percentage, or NaN without references, since 0 would be a perfect score."""
    return 100 * edits / reference_tokens if reference_tokens else math.nan


def count_minimum_edits(
    hypothesis: Sequence[str], references: Iterable[Sequence[str]]
) -> EditCounts:
    """Return the edits against the closest reference. A tie selects the longest reference."""
    candidates = (count_edits(hypothesis, reference) for reference in references)
    return min(candidates, key=lambda e: (sum(e), e.insertions - e.deletions, e))


def count_edits(hypothesis: Sequence[str], reference: Sequence[str]) -> EditCounts:
    """Return the edit counts of the minimum-cost alignment.

    Alignments of equal cost can differ in their number of edits, so ties are broken in a fixed
    order from the end: match, substitution, insertion, deletion. rapidfuzz takes weights for a
    distance, but not for an alignment.
    """
    costs = _compute_prefix_costs(hypothesis, reference)
    substitutions = deletions = insertions = 0
    row_index, column_index = len(reference), len(hypothesis)
    while row_index and column_index:
        if reference[row_index - 1] == hypothesis[column_index - 1]:
            row_index, column_index = row_index - 1, column_index - 1
        elif (
            costs[row_index][column_index]
            == costs[row_index - 1][column_index - 1] + SUBSTITUTION_COST
        ):
            substitutions += 1
            row_index, column_index = row_index - 1, column_index - 1
        elif costs[row_index][column_index] == costs[row_index][column_index - 1] + INSERTION_COST:
            insertions += 1
            column_index -= 1
        else:
            deletions += 1
            row_index -= 1
    return EditCounts(substitutions, deletions + row_index, insertions + column_index)


def _compute_prefix_costs(hypothesis: Sequence[str], reference: Sequence[str]) -> list[list[int]]:
    """Return the matrix whose entry [r][h] is the cost of `reference[:r]` to `hypothesis[:h]`."""
    costs = [[column_index * INSERTION_COST for column_index in range(len(hypothesis) + 1)]]
    for expected in reference:
        previous = costs[-1]
        cost = previous[0] + DELETION_COST
        row = [cost]
        for token, diagonal, above in zip(hypothesis, previous, previous[1:], strict=False):
            if token == expected:
                cost = diagonal
            else:
                cost = min(
                    diagonal + SUBSTITUTION_COST, cost + INSERTION_COST, above + DELETION_COST
                )
            row.append(cost)
        costs.append(row)
    return costs
