"""Gloss-sentence pairs that have passed the filters, and the directory that holds them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.files import FileFormat
from slt_fairseq.sentences.pair_filter import REJECTION_REASONS, REJECTION_REMEDIES, PairFilter
from slt_fairseq.signs.assembler import Assembler
from slt_fairseq.signs.bank import SignBank
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_table, write_table

logger = logging.getLogger(__name__)

FORMAT = FileFormat("pairs", 1)
KEPT_FILE = "pairs.tsv"
REJECTED_FILE = "rejected.tsv"
SUMMARY = "pairs.json"
FROM_TRAIN_FILE = "from_train.tsv"  # the kept sentences that were made from the training set alone


class GlossTextPair(NamedTuple):
    gloss: str
    text: str


RowLocation = tuple[Path, int]  # a table's path and a line number


@dataclass
class PairSelection:
    """The pairs of some tables by location, and the rejection reason of each dropped one."""

    pairs: dict[RowLocation, GlossTextPair]
    rejected: dict[RowLocation, str]
    tables_from_train: Collection[Path] = ()
    usable_glosses: Collection[str] = ()

    @property
    def kept_pairs(self) -> dict[RowLocation, GlossTextPair]:
        return {
            location: pair for location, pair in self.pairs.items() if location not in self.rejected
        }

    def reject_unassemblable_pairs(self, bank: SignBank, draw: str) -> None:
        if kept := self.kept_pairs:
            locations = list(kept)
            reasons_by_index = Assembler(
                bank, (pair.gloss for pair in kept.values()), draw
            ).find_unassemblable_sequences()
            self.rejected |= {
                locations[index]: reason for index, reason in reasons_by_index.items()
            }

    def check_table_has_usable_pairs(self, table: Path) -> None:
        """Raise SltError if no pair of `table` is kept, unless an earlier table has duplicates."""
        reasons = self.count_reasons(table)
        if not reasons:
            raise SltError(f"{table} lists no pairs")
        if None not in reasons and not ("duplicate" in reasons and self.kept_pairs):
            causes = "; ".join(
                f"{reasons[reason]} with {REJECTION_REASONS[reason]}"
                for reason in REJECTION_REASONS
                if reason in reasons
            )
            raise SltError(
                f"no pair in {table} can be used: {causes}; {self._suggest_remedy(table)}"
            )

    def warn_about_dropped_majorities(self) -> None:
        """Log the main reason and its remedy for each table of which most pairs are dropped."""
        for table in dict.fromkeys(table for table, _ in self.pairs):
            reasons = self.count_reasons(table)
            dropped_count, reason = reasons.total() - reasons[None], self._find_main_reason(table)
            if dropped_count > reasons.total() / 2 and reason != "duplicate":  # nothing is lost
                logger.warning(
                    f"dropped {dropped_count:,} of the {reasons.total():,} pairs in {table}, "
                    f"{reasons[reason]:,} as {reason} ({REJECTION_REASONS[reason]}); "
                    + self._suggest_remedy(table)
                )

    def count_reasons(self, table: Path) -> Counter[str | None]:
        """Count the pairs of `table` by rejection reason, which is None for the kept ones."""
        return Counter(
            self.rejected.get(location) for location in self.pairs if location[0] == table
        )

    def _find_main_reason(self, table: Path) -> str:
        return max(REJECTION_REASONS, key=self.count_reasons(table).__getitem__)

    def _suggest_remedy(self, table: Path) -> str:
        reason = self._find_main_reason(table)
        if reason != "unknown_gloss":
            return REJECTION_REMEDIES[reason]
        counts = Counter(
            gloss
            for location, pair in self.pairs.items()
            if location[0] == table
            for gloss in pair.gloss.split()
            if gloss not in self.usable_glosses
        )
        glosses = format_truncated_list([gloss for gloss, _ in counts.most_common()])
        return f"{REJECTION_REMEDIES[reason]}: {glosses}"

    def write(self, directory: Path, draw: str) -> dict[str, Any]:
        kept, counts = self.kept_pairs, Counter(self.rejected.values())
        rejected = (
            (line, self.rejected[table, line], *pair, table.name)
            for (table, line), pair in self.pairs.items()
            if (table, line) in self.rejected
        )
        dropped = {reason: counts[reason] for reason in REJECTION_REASONS}
        summary = {"draw": draw, "read": len(self.pairs), "kept": len(kept), "dropped": dropped}
        write_table(
            directory / REJECTED_FILE, ["line", "reason", *GlossTextPair._fields, "table"], rejected
        )
        write_table(directory / KEPT_FILE, GlossTextPair._fields, kept.values())
        write_sentences_from_train(
            directory,
            (pair.text for (table, _), pair in kept.items() if table in self.tables_from_train),
        )
        FORMAT.write_json(directory / SUMMARY, summary)
        return summary


def select_pairs(
    tables: Sequence[Path],
    data: DataDirectory,
    keep_copies: bool = False,
    tables_from_train: Collection[Path] = (),
    dictionary_glosses: Iterable[str] = (),
) -> PairSelection:
    """Normalise tables of `gloss` and `text` to the corpus's conventions, and filter them.

    `tables_from_train` are those of `tables` that were made from the training set alone.
    """
    held_out = data.read_clips("dev") + data.read_clips("test")
    pair_filter = PairFilter(
        data.read_clips("train"), held_out, data.lang, keep_copies, dictionary_glosses
    )
    selection = PairSelection({}, {}, tables_from_train, pair_filter.usable_glosses)
    for table in tables:
        for row in read_table(
            table, GlossTextPair._fields, ours=table == data.get_manifest_path("train")
        ):
            gloss = clean_text(row["gloss"])
            selection.pairs[table, row.line] = GlossTextPair(
                gloss, pair_filter.normalizer.normalize(row["text"])
            )
            if reason := pair_filter.find_rejection_reason(
                gloss, row["text"], table in tables_from_train
            ):
                selection.rejected[table, row.line] = reason
    return selection


def select_usable_pairs(
    data: DataDirectory,
    tables: Sequence[Path],
    recombined_table: Path | None,
    bank_directory: Path | None,
    draw: str,
    keep_copies: bool,
    dictionary_glosses: Iterable[str] = (),
) -> PairSelection:
    """Run the whole filter chain. Raise SltError if one of `tables` has no usable pair."""
    tables_from_train = [recombined_table] if recombined_table else []
    all_tables = list(dict.fromkeys([*tables, *tables_from_train]))
    selection = select_pairs(all_tables, data, keep_copies, tables_from_train, dictionary_glosses)
    if bank_directory:
        selection.reject_unassemblable_pairs(SignBank.load(bank_directory), draw)
    for table in tables:
        if data.has_discovered_glosses:
            _check_discovered_glosses_used(selection, table, data)
        selection.check_table_has_usable_pairs(table)
    return selection


def _check_discovered_glosses_used(
    selection: PairSelection, table: Path, data: DataDirectory
) -> None:
    """Raise SltError if `table` has unknown glosses and no usable pair."""
    reasons = selection.count_reasons(table)
    if "unknown_gloss" in reasons and None not in reasons:
        raise SltError(
            f"no pair in {table} can be used, since this run's glosses were discovered; use those "
            f"in {data.path.absolute()}/lexicon.tsv, or give the sentences alone as --monolingual"
        )


def write_sentences_from_train(directory: Path, sentences: Iterable[str]) -> None:
    write_table(directory / FROM_TRAIN_FILE, ["text"], ([text] for text in sentences))


def read_sentences_from_train(directory: Path) -> set[str]:
    """Return the kept sentences made from train alone. Earlier releases did not list them."""
    path = directory / FROM_TRAIN_FILE
    return (
        {row["text"] for row in read_table(path, ["text"], ours=True)} if path.exists() else set()
    )


def read_pairs(directory: Path) -> tuple[list[GlossTextPair], str]:
    """Return the kept pairs in `directory`, and the draw mode of their spans.

    The list is empty only if recombination was the only source and produced no pairs.
    """
    if not (directory / SUMMARY).is_file():
        raise SltError(f"{directory} is not a directory of filtered pairs; slt pairs makes one")
    summary = FORMAT.read_json(directory / SUMMARY)
    rows = read_table(directory / KEPT_FILE, GlossTextPair._fields, ours=True)
    pairs = [GlossTextPair(row["gloss"], row["text"]) for row in rows]
    if not pairs and summary.get("kept") != 0:
        raise SltError(f"{directory / KEPT_FILE} lists no pairs")
    return pairs, summary["draw"]
