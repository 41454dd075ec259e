"""Score the training glosses of slt discover against true glosses or true sign boundaries.

Each discovered gloss stands for the true gloss that it overlaps, or is aligned with, most often.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.signs.spotted import SPOTTED_FILE
from slt_fairseq.text.table import read_table

FREQUENCY_BANDS = ((500, np.inf), (100, 500), (20, 100), (1, 20), (1, np.inf))

type Span = tuple[int, int, str]


def score_sequences(data: DataDirectory, table: Path) -> None:
    truth = {row["id"]: row["gloss"].split() for row in read_table(table, ["id", "gloss"])}
    pairs = {
        split: [(clip.gloss.split(), truth[clip.id]) for clip in data.read_clips(split)]
        for split in ("train", "dev")
    }
    counts = Counter(
        pair
        for found, true in pairs["train"]
        if len(found) == len(true)
        for pair in zip(found, true, strict=True)
    )
    names = {found: true for (found, true), _ in reversed(counts.most_common())}
    gloss_count = len({gloss for found, _ in pairs["train"] for gloss in found})
    print(f"{gloss_count} glosses for {len(set(names.values()))} true ones", end="")
    for split, sequences in pairs.items():
        exact = np.mean([list(map(names.get, found)) == true for found, true in sequences])
        print(f"; {split} exact {100 * exact:.1f} %", end="")
    print()


def score_spans(data: DataDirectory, table: Path) -> None:
    ids = {clip.id for clip in data.read_clips("train")}
    truth: defaultdict[str, list[Span]] = defaultdict(list)
    for row in read_table(table, ["id", "gloss", "start", "end"]):
        if row["id"] in ids:
            truth[row["id"]].append((int(row["start"]), int(row["end"]), row["gloss"]))
    rows = list(read_table(data.path / SPOTTED_FILE, ["id"], ours=True))
    matches, overlaps = [], Counter[tuple[str, str]]()
    for row in rows:
        start, end = int(row["start"]), int(row["end"])
        overlap, span = max((min(end, s[1]) - max(start, s[0]), s) for s in truth[row["id"]])
        matches.append((overlap, span, (abs(start - span[0]) + abs(end - span[1])) / 2))
        overlaps[row["gloss"], span[2]] += max(0, overlap)
    names = {found: true for (found, true), _ in reversed(overlaps.most_common())}
    is_correct = np.array(
        [m[0] > 0 and m[1][2] == names[row["gloss"]] for row, m in zip(rows, matches, strict=True)]
    )
    errors = np.array([match[2] for match in matches])
    true_counts = Counter(span[2] for spans in truth.values() for span in spans)
    frequencies = np.array([true_counts[names[row["gloss"]]] for row in rows])
    print(f"{len(names)} glosses for {len(set(names.values()))} true ones")
    print("true gloss's count\tsigns\tprecision\trecall\tboundary error, frames")
    for low, high in FREQUENCY_BANDS:
        total = sum(count for count in true_counts.values() if low <= count < high)
        in_band = (low <= frequencies) & (frequencies < high)
        if (correct := np.flatnonzero(in_band & is_correct)).size:
            recall = len({(rows[i]["id"], matches[i][1]) for i in correct}) / total
            figures = (
                f"{is_correct[in_band].mean():.3f}\t{recall:.3f}\t{errors[correct].mean():.1f}"
            )
            print(f"{low} to {high}\t{in_band.sum()}\t{figures}")
    print("confidence\tsigns\tprecision")
    confidences = np.array([float(row["confidence"]) for row in rows])
    bins = np.digitize(confidences, (0.35, 0.5, 0.65, 0.8, 0.9))
    for index in np.unique(bins):
        mask = bins == index
        print(f"{confidences[mask].mean():.2f}\t{mask.sum()}\t{is_correct[mask].mean():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("discovered", type=Path, help="the output of slt discover")
    parser.add_argument("--glosses", type=Path, help="a table with id and gloss")
    parser.add_argument("--boundaries", type=Path, help="a table with id, gloss, start and end")
    args = parser.parse_args()
    data = DataDirectory(args.discovered)
    if args.glosses:
        score_sequences(data, args.glosses)
    if args.boundaries:
        score_spans(data, args.boundaries)


if __name__ == "__main__":
    main()
