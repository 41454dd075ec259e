"""Resplit a corpus table: hold out other sentences, and optionally one signer."""

import argparse
import random
from pathlib import Path

from slt_fairseq.text.table import read_table, write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument(
        "output", type=Path, help="in the table's directory, for relative media paths"
    )
    parser.add_argument(
        "--seed", type=int, help="reassign sentences, keeping their count per split"
    )
    parser.add_argument("--signer", help="test on this signer alone, and train on the others")
    args = parser.parse_args()
    rows = [dict(row.cells) for row in read_table(args.table, ["split", "text"])]
    if args.seed is not None:
        splits = {row["text"]: row["split"] for row in rows}
        texts = random.Random(args.seed).sample(sorted(splits), len(splits))
        split_by_text = dict(zip(texts, sorted(splits.values()), strict=True))
        rows = [{**row, "split": split_by_text[row["text"]]} for row in rows]
    if args.signer:
        rows = [row for row in rows if (row["signer"] == args.signer) == (row["split"] == "test")]
    write_table(args.output, list(rows[0]), [row.values() for row in rows])


if __name__ == "__main__":
    main()
