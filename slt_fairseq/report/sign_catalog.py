"""Lists the glosses of each bank and lexicon, and embeds a few cuts of each within a size limit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.lexicon import Lexicon, LexiconEntry, read_lexicon
from slt_fairseq.report.player_data import build_cut_player_data
from slt_fairseq.report.templating import format_embedded_json
from slt_fairseq.signs import bank
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.signs.dictionary.stored import extend_store
from slt_fairseq.workdir.experiment import ExperimentSettings

MAX_EMBEDDED_BYTES = 6_000_000  # of the cuts of all catalogs together
TYPICAL_CUT_COUNT, OUTLIER_CUT_COUNT = 3, 2
MAX_NAMED_GLOSSES = 10


class CatalogSource(NamedTuple):
    """Directories relative to the workdir."""

    data_directory: str
    bank_directory: str  # empty if the signs are those that `slt discover` spotted
    dictionary_directory: str  # the bank combined with a sign dictionary, or empty


class Cut(NamedTuple):
    sign: SignInstance
    label: str


@dataclass
class GlossEntry:
    gloss: str
    signs: list[SignInstance]  # with outliers
    lexicon_entry: LexiconEntry | None  # None unless the gloss was discovered
    agreement: float | None  # None unless its cuts disagree
    player_data: dict[str, Any] | None = None  # None unless its cuts are embedded

    @property
    def occurrence_count(self) -> int:
        return self.lexicon_entry.occurrence_count if self.lexicon_entry else len(self.signs)

    @property
    def confidence(self) -> float:
        if self.lexicon_entry:
            return self.lexicon_entry.confidence
        return fmean(sign.confidence for sign in self.signs)

    def count_signs(self, kind: bank.SpanKind) -> int:
        return sum(sign.kind == kind for sign in self.signs)


@dataclass
class SignCatalog:
    source: CatalogSource
    methods: list[str]
    entries: list[GlossEntry]  # those that disagree first, then by descending count

    @property
    def has_lexicon(self) -> bool:
        return any(entry.lexicon_entry for entry in self.entries)


def list_catalog_sources(
    workdir: Path, experiments: Iterable[ExperimentSettings]
) -> dict[CatalogSource, list[str]]:
    """Return the methods by source, from the first experiment of each method that has one."""
    sources: dict[str, CatalogSource] = {}
    for settings in experiments:
        paths = (settings.parents.get(role, "") for role in ("bank", "dictionary"))
        directories = (p if (workdir / p / bank.SIGNS_FILE).exists() else "" for p in paths)
        source = CatalogSource(settings.data_directory, *directories)
        has_signs = source.bank_directory or settings.has_discovered_glosses
        if settings.task == "translation" and has_signs:
            sources.setdefault(settings.method, source)
    banked_directories = {each.data_directory for each in sources.values() if each.bank_directory}
    methods = defaultdict(list)
    for method, source in sources.items():
        if source.bank_directory or source.data_directory not in banked_directories:
            methods[source].append(method)
    return methods


def describe_inconsistent_glosses(
    workdir: Path, experiments: Iterable[ExperimentSettings]
) -> list[str]:
    """Return a sentence for each bank that has glosses whose cuts disagree."""
    sentences = []
    for source in list_catalog_sources(workdir, experiments):
        try:
            glosses = list(_read_agreements(workdir, source))
        except SltError, OSError:  # the scores must not depend on it; the page logs the error
            continue
        if glosses:
            sentences.append(
                f"Glosses whose cuts disagree in {source.bank_directory}, worst first: "
                f"{format_truncated_list(glosses, MAX_NAMED_GLOSSES)}. Compare them under Signs in "
                "report.html. If they are cut wrongly, correct them in ELAN (slt annotate, then "
                "slt table) and rerun with --sign_boundaries."
            )
    return sentences


def build_sign_catalogs(
    workdir: Path, experiments: Iterable[ExperimentSettings]
) -> list[SignCatalog]:
    """Return the catalogs without their cuts, which `embed_cuts` adds."""
    catalogs = []
    for source, methods in list_catalog_sources(workdir, experiments).items():
        data_path = workdir / source.data_directory
        lexicon = read_lexicon(DataDirectory(data_path)) if data_path.exists() else None
        lexicon = lexicon or Lexicon({}, [])
        signs = lexicon.spotted_signs
        if source.bank_directory:
            signs = bank.read_signs(
                workdir / (source.dictionary_directory or source.bank_directory)
            )
        signs_by_gloss: dict[str, list[SignInstance]] = {gloss: [] for gloss in lexicon.entries}
        for sign in signs:
            signs_by_gloss.setdefault(sign.gloss, []).append(sign)
        omitted_glosses = {gloss for gloss, each in signs_by_gloss.items() if not each}
        for sign in lexicon.spotted_signs:  # a gloss that the bank lacks still gets examples
            if sign.gloss in omitted_glosses:
                signs_by_gloss[sign.gloss].append(sign._replace(kind="outlier"))
        agreements = _read_agreements(workdir, source)
        entries = [
            GlossEntry(gloss, gloss_signs, lexicon.entries.get(gloss), agreements.get(gloss))
            for gloss, gloss_signs in signs_by_gloss.items()
        ]
        entries.sort(key=lambda e: (e.agreement is None, e.agreement, -e.occurrence_count, e.gloss))
        if entries:
            catalogs.append(SignCatalog(source, methods, entries))
    return catalogs


def embed_cuts(
    workdir: Path, catalogs: Sequence[SignCatalog], train_store: FeatureStore, data: DataDirectory
) -> None:
    """Set the `player_data` of each catalog's first entries, up to `MAX_EMBEDDED_BYTES` in all."""
    stores = {}
    for catalog in catalogs:
        directory = catalog.source.dictionary_directory
        store = extend_store(train_store, workdir / directory) if directory else train_store
        stores[catalog.source] = store, {clip_id: n for n, clip_id in enumerate(store.ids)}
    remaining_bytes = MAX_EMBEDDED_BYTES
    for source, entry in _interleave_entries(catalogs):
        store, clip_indices = stores[source]
        if cuts := select_cuts([sign for sign in entry.signs if sign.id in clip_indices]):
            spans = np.array([(clip_indices[sign.id], sign.start, sign.end) for sign, _ in cuts])
            player_data = build_cut_player_data(store, data, spans)
            for cut_data, (sign, label) in zip(player_data["cuts"], cuts, strict=True):
                cut_data |= {
                    "label": f"{label}, annotated" if sign.kind == "annotated" else label,
                    "source": f"{sign.id} by {sign.signer}" if sign.signer else sign.id,
                    "span": (sign.start, sign.end),
                    "confidence": round(sign.confidence, 2),
                }
            remaining_bytes -= len(format_embedded_json(player_data).encode())
            if remaining_bytes < 0:
                return
            entry.player_data = player_data


def select_cuts(signs: Sequence[SignInstance]) -> list[Cut]:
    """Return a gloss's typical cuts, its least certain one, a dictionary sign, and its outliers.

    A typical cut has at least the median confidence, and a duration near the median. Each signer
    contributes one before any contributes a second.
    """
    by_confidence = sorted(signs, key=lambda sign: sign.confidence)
    other_cuts = []
    for kind, count in ("dictionary", 1), ("outlier", OUTLIER_CUT_COUNT):
        other_cuts += [Cut(sign, kind) for sign in by_confidence if sign.kind == kind][:count]
    usable = [sign for sign in by_confidence if sign.kind in ("aligned", "annotated")]
    if not usable:
        return other_cuts
    duration = median(sign.end - sign.start for sign in usable)
    has_uncertain = len(usable) > 1 and usable[0].confidence < usable[-1].confidence
    min_confidence = usable[
        min(len(usable) // 2, max(0, len(usable) - TYPICAL_CUT_COUNT))
    ].confidence
    candidates = [sign for sign in usable[has_uncertain:] if sign.confidence >= min_confidence]
    candidates.sort(key=lambda sign: (abs(sign.end - sign.start - duration), -sign.confidence))
    first_by_signer = {sign.signer: sign for sign in reversed(candidates)}
    candidates.sort(key=lambda sign: first_by_signer[sign.signer] is not sign)
    cuts = [Cut(sign, "typical") for sign in candidates[:TYPICAL_CUT_COUNT]]
    return cuts + [Cut(usable[0], "least certain")] * has_uncertain + other_cuts


def _read_agreements(workdir: Path, source: CatalogSource) -> dict[str, float]:
    """Return the agreement of each gloss whose cuts disagree, worst first."""
    if not source.bank_directory:
        return {}
    summary = bank.FORMAT.read_json(workdir / source.bank_directory / bank.SUMMARY)
    return {row["gloss"]: row["agreement"] for row in summary.get("inconsistent_glosses", ())}


def _interleave_entries(
    catalogs: Sequence[SignCatalog],
) -> Iterator[tuple[CatalogSource, GlossEntry]]:
    for index in range(max(len(catalog.entries) for catalog in catalogs)):
        yield from (
            (each.source, each.entries[index]) for each in catalogs if index < len(each.entries)
        )
