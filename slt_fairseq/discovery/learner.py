"""The steps of discovery that need the spotter: train, test on dev, merge, refine and spot."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from slt_fairseq.discovery.confidence import ConfidenceEstimator
from slt_fairseq.discovery.given_glosses import link_given_glosses
from slt_fairseq.discovery.merging import UnitStatistics, merge_units
from slt_fairseq.discovery.network import EMBEDDING_DIM
from slt_fairseq.discovery.output import DiscoveredGlosses, SpottedSign
from slt_fairseq.discovery.significance import (
    PairingTestResult,
    compute_evidence,
    find_refuted_units,
    run_pairing_test,
)
from slt_fairseq.discovery.split import Split
from slt_fairseq.discovery.spotter import BATCH_SIZE, IGNORED, UNLABELLED, Spotter
from slt_fairseq.discovery.spotting import Segment, spot_units
from slt_fairseq.discovery.units import Term, UnitInventory, choose_gloss
from slt_fairseq.discovery.windows import WINDOW_LENGTH

logger = logging.getLogger(__name__)

EPOCH_COUNT = 5  # passes over the training steps, in the first round; the other two have half
MIN_UPDATE_COUNT = 800
MIN_LABEL_PROBABILITY = 0.08  # of a segment that a later round is trained on
DECOY_SENTENCE_COUNT = 4  # for each dev clip, to calibrate the confidence
MIN_CONFIDENCE = 0.35  # of a sign that is written, unless its unit is required
MIN_WORD_CONFIDENCE = 0.5  # of a sign whose word enters the lexicon

type ScoredSegments = Sequence[tuple[Segment, float]]  # of one clip, with their confidences


class GlossLearner:
    """Learns from `train`. `dev` only accepts or rejects units, and calibrates the confidence."""

    def __init__(
        self, train: Split, dev: Split, candidates: UnitInventory, seed: int, cpu: bool
    ) -> None:
        self._train, self._dev, self._inventory = train, dev, candidates
        self._rng = np.random.default_rng(seed)
        self._spotter = Spotter(train.windows, seed, cpu)
        step_count = int(train.windows.step_offsets[-1])
        self._update_count = max(MIN_UPDATE_COUNT, EPOCH_COUNT * step_count // BATCH_SIZE)
        self._given_glosses: dict[int, str] = {}

    def train_and_test(self) -> PairingTestResult:
        """Train the spotter on all candidates, and test it on dev."""
        self._train_spotter()
        dev, train = (split.describe_clips(self._inventory) for split in (self._dev, self._train))
        return run_pairing_test(self._compute_dev_evidence(), dev, train, self._rng)

    def discover_glosses(self, dev: Split) -> DiscoveredGlosses:
        """Select and merge the units, retrain twice, and spot them in train and `dev`."""
        statistics = self._compute_unit_statistics()
        is_signed = statistics.find_signed_units() & ~self._find_refuted_units()
        segments = self._spot_split(self._train, statistics.find_required_units())
        new_units = merge_units(self._inventory, is_signed, statistics.compute_directions())
        new_units = self._merge_by_given_gloss(new_units, segments)
        logger.info("%d of %d candidates have a sign", is_signed.sum(), len(is_signed))
        if not is_signed.any():
            return DiscoveredGlosses({}, {}, {})
        candidates = self._inventory.unit_by_lemma
        lemmas = {term.lemma for terms in self._train.sentences for term in terms}
        self._inventory = self._inventory.remap(new_units).add_related_lemmas(
            sorted(lemmas - candidates.keys())
        )
        self._train_spotter(self._create_labels(segments, new_units))
        is_required = self._compute_unit_statistics().find_required_units()
        segments = self._spot_split(self._train, is_required)
        self._train_spotter(self._create_labels(segments, np.arange(len(is_required))))
        return self._collect_glosses(dev)

    def _train_spotter(self, labels: np.ndarray | None = None) -> None:
        clip_units = self._train.encode(self._inventory)
        unit_by_gloss = {gloss: unit for unit, gloss in self._given_glosses.items()}
        for index, clip in enumerate(self._train.clips):
            if clip.gloss and unit_by_gloss:  # its glosses say which of the named units it has
                unnamed = [unit for unit in clip_units[index] if unit not in self._given_glosses]
                named = [unit_by_gloss[g] for g in clip.gloss.split() if g in unit_by_gloss]
                clip_units[index] = np.array([*unnamed, *named], np.int64)
        update_count = self._update_count if labels is None else self._update_count // 2
        self._spotter.train(clip_units, self._inventory.unit_count, update_count, labels)

    def _compute_unit_statistics(self) -> UnitStatistics:
        statistics = UnitStatistics(self._inventory.unit_count, EMBEDDING_DIM)
        outputs = self._spotter.iterate_outputs(self._train.windows)
        for units, output in zip(self._train.encode(self._inventory), outputs, strict=True):
            probabilities, embeddings = output
            segments = spot_units(probabilities, self._spotter.priors, units)
            statistics.add_clip(units, segments, embeddings)
        return statistics

    def _spot_split(self, split: Split, is_required: np.ndarray) -> list[list[Segment]]:
        outputs = self._spotter.iterate_outputs(split.windows)
        return [
            spot_units(probabilities, self._spotter.priors, units, is_required)
            for units, (probabilities, _) in zip(
                split.encode(self._inventory), outputs, strict=True
            )
        ]

    def _compute_dev_evidence(self) -> np.ndarray:
        outputs = self._spotter.iterate_outputs(self._dev.windows)
        return np.stack([compute_evidence(probabilities) for probabilities, _ in outputs])

    def _find_refuted_units(self) -> np.ndarray:
        clips = self._dev.describe_clips(self._inventory)
        return find_refuted_units(self._compute_dev_evidence(), clips)

    def _merge_by_given_gloss(
        self, new_units: np.ndarray, segments: Sequence[Sequence[Segment]]
    ) -> np.ndarray:
        """Name the `new_units` that match a given gloss, and merge those of one name."""
        glossed_clips = [
            ({int(new_units[s.unit]) for s in spotted} - {-1}, clip.gloss.split())
            for clip, spotted in zip(self._train.clips, segments, strict=True)
            if clip.gloss
        ]
        links = link_given_glosses(glossed_clips)
        keys = [links.get(unit, unit) for unit in new_units.tolist()]
        indices = {key: i for i, key in enumerate(dict.fromkeys(k for k in keys if k != -1))}
        self._given_glosses = {indices[gloss]: gloss for gloss in links.values()}
        return np.array([indices.get(key, -1) for key in keys])

    def _create_labels(
        self, segments: Sequence[Sequence[Segment]], new_units: np.ndarray
    ) -> np.ndarray:
        """Return the (steps,) classes of the training steps, for a later round.

        A window over two signs went to the rarer one, so the edges of a segment are ignored.
        """
        offsets = self._train.windows.step_offsets
        labels = np.full(offsets[-1], UNLABELLED, np.int32)
        for offset, spotted in zip(offsets, segments, strict=False):
            for start, end, unit, score, probability in spotted:
                if (probability >= MIN_LABEL_PROBABILITY or not score) and new_units[unit] >= 0:
                    margin = min(WINDOW_LENGTH // 2, (end - start - 1) // 3)
                    labels[offset + start : offset + end] = IGNORED
                    labels[offset + start + margin : offset + end - margin] = new_units[unit]
        return labels

    def _calibrate_confidence(self) -> ConfidenceEstimator:
        training_units, priors = self._train.encode(self._inventory), self._spotter.priors
        targets, decoys, target_count, decoy_count = [], [], 0, 0
        outputs = self._spotter.iterate_outputs(self._dev.windows)
        for units, (probabilities, _) in zip(
            self._dev.encode(self._inventory), outputs, strict=True
        ):
            targets += spot_units(probabilities, priors, units)
            target_count += len(units)
            for clip in self._rng.integers(len(training_units), size=DECOY_SENTENCE_COUNT):
                absent = training_units[clip][~np.isin(training_units[clip], units)]
                spotted = spot_units(probabilities, priors, np.concatenate([units, absent]))
                decoys += [segment for segment in spotted if segment.unit in absent]
                decoy_count += len(absent)
        return ConfidenceEstimator(targets, decoys, target_count / max(1, decoy_count))

    def _collect_glosses(self, dev: Split) -> DiscoveredGlosses:
        estimator, statistics = self._calibrate_confidence(), self._compute_unit_statistics()
        is_signed, is_required = statistics.find_signed_units(), statistics.find_required_units()
        train_signs, dev_signs = (
            [
                [
                    (segment, confidence)
                    for segment in segments
                    if (confidence := estimator.estimate_confidence(segment)) >= MIN_CONFIDENCE
                    or is_required[segment.unit]
                    if is_signed[segment.unit]
                ]
                for segments in self._spot_split(split, is_required)
            ]
            for split in (self._train, dev)
        )
        term_counts = self._count_terms(train_signs)
        glosses = {
            unit: self._given_glosses.get(unit) or choose_gloss(counts)
            for unit, counts in term_counts.items()
        }
        form_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for unit, counts in term_counts.items():
            for term, count in counts.items():
                form_counts[glosses[unit]][term.form] += count
        return DiscoveredGlosses(
            _convert_segments(self._train, train_signs, glosses),
            _convert_segments(dev, dev_signs, glosses),
            {gloss: [form for form, _ in c.most_common()] for gloss, c in form_counts.items()},
        )

    def _count_terms(self, signs: Sequence[ScoredSegments]) -> dict[int, Counter[Term]]:
        """Count each unit's terms, in the training clips that have a confident sign for each."""
        term_counts: defaultdict[int, Counter[Term]] = defaultdict(Counter)
        for terms, scored in zip(self._train.sentences, signs, strict=True):
            sign_counts = Counter(s.unit for s, value in scored if value >= MIN_WORD_CONFIDENCE)
            units = [self._inventory.unit_by_lemma.get(term.lemma, -1) for term in terms]
            for term, unit in zip(terms, units, strict=True):
                if sign_counts[unit] >= units.count(unit):
                    term_counts[unit][term] += 1
        return term_counts


def _convert_segments(
    split: Split, signs: Sequence[ScoredSegments], glosses: Mapping[int, str]
) -> dict[str, list[SpottedSign]]:
    """Return the signs of each clip without given glosses, in frames, by clip id."""
    return {
        clip.id: [
            SpottedSign(
                glosses[segment.unit],
                split.windows.convert_to_frame(index, segment.start),
                split.windows.convert_to_frame(index, segment.end),
                confidence,
            )
            for segment, confidence in signs[index]
            if segment.unit in glosses
        ]
        for index, clip in enumerate(split.clips)
        if not clip.gloss
    }
