"""Measures a bank's sign boundaries against known true boundaries."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_table


def compute_boundary_errors(signs: Sequence[SignInstance], truth_table: Path) -> dict[str, float]:
    """Compare with a table of `id`, `gloss`, `start` and `end`. Errors are means, in frames.

    Only boundaries between two signs count, since a clip's start and end need no alignment.
    `edge_error` compares each start and end with the true one. `cut_error` compares the midpoint of
    each gap with that of the true transition. `even_cut_error` is the `cut_error` of a baseline
    that splits the same frames into equal parts. `iou` is each sign's intersection over union with
    the true one.
    """
    true_signs: defaultdict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for row in read_table(truth_table, ["id", "gloss", "start", "end"]):
        if not (row["start"].isdecimal() and row["end"].isdecimal()):
            raise row.build_error("start and end must be whole numbers of frames")
        true_signs[clean_text(row["id"])].append(
            (clean_text(row["gloss"]), int(row["start"]), int(row["end"]))
        )
    bank_signs: defaultdict[str, list[SignInstance]] = defaultdict(list)
    for sign in signs:
        bank_signs[sign.id].append(sign)

    gaps, true_gaps = [], []
    even_cuts: list[float] = []
    overlaps: list[float] = []
    for clip_id in filter(true_signs.__contains__, bank_signs):
        glosses, starts, ends = zip(
            *sorted(true_signs[clip_id], key=lambda sign: sign[1]), strict=True
        )
        if list(glosses) != [sign.gloss for sign in bank_signs[clip_id]]:
            raise SltError(f"{truth_table} and the bank disagree on the glosses of clip {clip_id}")
        for sign, start, end in zip(bank_signs[clip_id], starts, ends, strict=True):
            intersection = max(0, min(sign.end, end) - max(sign.start, start))
            overlaps.append(intersection / (sign.end - sign.start + end - start - intersection))
        for index in range(1, len(glosses)):
            gaps.append((bank_signs[clip_id][index - 1].end, bank_signs[clip_id][index].start))
            true_gaps.append((ends[index - 1], starts[index]))
        cuts = np.linspace(
            bank_signs[clip_id][0].start, bank_signs[clip_id][-1].end, len(glosses) + 1
        )
        even_cuts.extend(cuts[1:-1])
    if not gaps:
        raise SltError(f"{truth_table} holds no boundary between two signs of a clip in the bank")

    errors = np.subtract(gaps, true_gaps)  # (boundaries, 2)
    return {
        "boundaries": len(errors),
        "iou": float(np.mean(overlaps)),
        "edge_error": float(np.abs(errors).mean()),
        "cut_error": float(np.abs(errors.mean(1)).mean()),
        "even_cut_error": float(np.abs(even_cuts - np.mean(true_gaps, 1)).mean()),
    }
