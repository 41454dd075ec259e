"""The default aligner: fits an HMM to the training clips, and returns each sign's frames.

A boundary is its expected position over all alignments, which errs less than the best path's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.progress import track_progress
from slt_fairseq.signs.cut_agreement import compute_agreements
from slt_fairseq.signs.hmm_chain import STATES_PER_SIGN, Chain
from slt_fairseq.signs.hmm_model import SignHmm
from slt_fairseq.signs.hmm_observations import STEPS_PER_SIGN, Observations, compute_observations

# Neighbouring steps are far from independent, so their log-likelihoods are scaled down. The first
# iterations trust the features least, since their models come from equal parts.
EMISSION_WEIGHTS = (0.03, 0.04, 0.06, 0.08, 0.11, 0.15, 0.15, 0.15, 0.15, 0.15)
MAX_REST_AGREEMENT = 0.9  # above it, the corpus's clips have no rest
ESTIMATE_TOLERANCE_STEPS = STEPS_PER_SIGN / 2  # by which a sign may exceed its estimated range


@dataclass(frozen=True)
class Transcript:
    """A training clip's glosses, and what is known of their times."""

    store_index: int
    glosses: Sequence[str]
    ranges: np.ndarray | None = None  # (signs, 2) frames
    is_exact: bool = False  # whether `ranges` is kept, or only an estimate
    is_complete: bool = True  # whether `glosses` lists every sign of the clip


class ClipAlignment(NamedTuple):
    ranges: np.ndarray  # (signs, 2) half-open frames: ordered, disjoint and non-empty
    active_range: tuple[int, int]  # the frames between the initial and the final rest
    descriptors: np.ndarray  # (signs, values): what each sign looks like


def align_transcripts(
    store: FeatureStore, transcripts: Sequence[Transcript]
) -> list[ClipAlignment]:
    """Align each clip, which must have at least one frame for each of its glosses."""
    chains = _create_chains(store, transcripts)
    frame_counts = [int(store.n_frames[each.store_index]) for each in transcripts]
    allowed_ranges: dict[int, np.ndarray | None] = {}  # of the chains that are realigned
    for index, (chain, transcript) in enumerate(zip(chains, transcripts, strict=True)):
        if transcript.ranges is None:
            chain.split_evenly()
            allowed_ranges[index] = None
            continue
        ranges = transcript.ranges * len(chain) / frame_counts[index]
        chain.set_sign_ranges(ranges)
        if not transcript.is_exact:
            allowed_ranges[index] = ranges + ESTIMATE_TOLERANCE_STEPS * np.array([-1, 1])

    components = (chain.observations.components.astype(np.float64) for chain in chains)
    scatter = np.asarray(sum(steps.T @ steps for steps in components))
    hmm = SignHmm(chains, scatter)
    weights = EMISSION_WEIGHTS if allowed_ranges else ()
    with track_progress("aligning", len(weights), "iteration") as progress:
        for weight in weights:
            for index, ranges_or_none in allowed_ranges.items():
                chain = chains[index]
                chain.set_occupancy(hmm.compute_occupancy(chain, weight, ranges_or_none))
            hmm = SignHmm(chains, scatter)
            progress.update(1)
    return [
        _read_alignment(hmm, *clip) for clip in zip(chains, transcripts, frame_counts, strict=True)
    ]


def _create_chains(store: FeatureStore, transcripts: Sequence[Transcript]) -> list[Chain]:
    indices = [each.store_index for each in transcripts]
    sign_counts = np.array([len(each.glosses) for each in transcripts])
    rows_per_sign = float(np.median(np.diff(store.offsets)[indices] / sign_counts))
    min_lengths = (STATES_PER_SIGN + 1) * sign_counts + 2
    observations = compute_observations(store, indices, rows_per_sign, min_lengths.tolist())
    if _measure_edge_agreement(observations, transcripts) > MAX_REST_AGREEMENT:
        observations = [o._replace(rest_cues=np.ones_like(o.rest_cues)) for o in observations]
    gloss_indices: dict[str, int] = {}
    return [
        Chain(
            [gloss_indices.setdefault(gloss, len(gloss_indices)) for gloss in transcript.glosses],
            clip_observations,
            transcript.is_complete,
        )
        for transcript, clip_observations in zip(transcripts, observations, strict=True)
    ]


def _measure_edge_agreement(
    observations: Sequence[Observations], transcripts: Sequence[Transcript]
) -> float:
    """Return how well the clips' first and last steps identify their first and last glosses.

    A rest does not. If they do, a posture that is held at a clip's edge is a sign.
    """
    agreements = [
        compute_agreements(
            np.stack([each.components[edge] for each in observations]).astype(np.float32),
            [each.glosses[edge] for each in transcripts],
            [""] * len(transcripts),
        )
        for edge in (0, -1)
    ]
    return float(np.mean(agreements))


def _read_alignment(
    hmm: SignHmm, chain: Chain, transcript: Transcript, frame_count: int
) -> ClipAlignment:
    edges = (chain.get_state_edges() * frame_count).round().astype(int)
    if transcript.ranges is not None and transcript.is_exact:
        ranges = transcript.ranges
    else:
        ranges = np.column_stack([edges[chain.sign_states[:, 0]], edges[chain.gap_states[1:]]])
        ranges = _make_ranges_nonempty(ranges, frame_count)
    first, last = ranges[0, 0], ranges[-1, 1]
    if not chain.is_complete:
        first, last = min(first, edges[2]), max(last, edges[-3])
    means = chain.sums[chain.sign_states] / chain.counts[chain.sign_states, None].clip(1e-6)
    descriptors = ((means - hmm.sign_mean) @ hmm.whitening).reshape(len(ranges), -1)
    return ClipAlignment(ranges, (int(first), int(last)), descriptors.astype(np.float32))


def _make_ranges_nonempty(ranges: np.ndarray, frame_count: int) -> np.ndarray:
    """Move the boundaries of ordered (signs, 2) `ranges` so that each sign has a frame."""
    reserved = (np.arange(ranges.size) + 1) // 2  # frames that the signs before a boundary need
    slack = np.maximum.accumulate(ranges.ravel() - reserved).clip(0, frame_count - len(ranges))
    return (slack + reserved).reshape(-1, 2)
