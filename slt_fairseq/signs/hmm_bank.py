"""Builds the sign bank from known boundaries and the HMM aligner's cuts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs import cut_agreement
from slt_fairseq.signs.bank import SignInstance, SpanKind, write_bank
from slt_fairseq.signs.boundary_table import KnownSign, read_known_signs
from slt_fairseq.signs.hmm_aligner import ClipAlignment, Transcript, align_transcripts
from slt_fairseq.signs.spotted import SPOTTED_FILE, read_spotted_signs

MIN_SPOTTING_CONFIDENCE = 0.5


def build_hmm_bank(
    data: DataDirectory,
    output_directory: Path,
    boundary_table: Path | None = None,
    embeddings_directory: Path | None = None,
) -> dict[str, Any]:
    """Align the train split only, write the bank, and return its summary."""
    store, clips = FeatureStore(data.get_store_path("train")), data.read_clips("train")
    indices = store.get_clip_indices([clip.id for clip in clips], "the manifest").tolist()
    known = read_known_signs(boundary_table, data) if boundary_table else {}
    spotted = defaultdict(list)
    for sign in read_spotted_signs(data) if (data.path / SPOTTED_FILE).exists() else ():
        spotted[sign.id].append(sign)
    aligned_clips, transcripts, unaligned = [], [], []
    for clip, index in zip(clips, indices, strict=True):
        transcript = _create_transcript(clip, index, known.get(clip.id), spotted.get(clip.id))
        if reason := _find_unalignable_reason(transcript, store):
            unaligned.append((clip.id, reason))
        else:
            aligned_clips.append(clip)
            transcripts.append(transcript)
    if not transcripts:
        raise SltError(f"no training clip can be aligned; the first has {unaligned[0][1]}")

    if embeddings_directory:
        observed = FeatureStore(embeddings_directory / "train.h5")
        if observed.ids != store.ids:
            raise SltError(f"{observed.path} has other clips than {store.path}; rerun slt embed")
        observed.n_frames = store.n_frames  # without the padding of each clip's last step
        alignments = align_transcripts(observed, transcripts)
    elif store.settings["kind"] != "rgb":
        alignments = align_transcripts(store, transcripts)
    else:
        alignments = list(map(_copy_exact_ranges, transcripts))

    glosses = [gloss for transcript in transcripts for gloss in transcript.glosses]
    signers = [c.signer for c, t in zip(aligned_clips, transcripts, strict=True) for _ in t.glosses]
    descriptors = np.concatenate([alignment.descriptors for alignment in alignments])
    agreements = np.ones(len(glosses))
    if descriptors.size:
        agreements = cut_agreement.compute_agreements(descriptors, glosses, signers)
    durations = np.concatenate([np.diff(alignment.ranges)[:, 0] for alignment in alignments])
    is_outlier = cut_agreement.find_outliers(agreements, durations, glosses)
    judgements = zip(agreements.tolist(), is_outlier.tolist(), strict=True)
    rows: list[SignInstance] = []
    for clip, transcript, alignment in zip(aligned_clips, transcripts, alignments, strict=True):
        spotting = [] if transcript.is_exact else spotted.get(clip.id, [])
        signs = []
        for position, (start, end) in enumerate(alignment.ranges.tolist()):
            confidence, is_rejected = next(judgements)
            if spotting:
                confidence = min(confidence, spotting[position].confidence)
                is_rejected |= spotting[position].confidence < MIN_SPOTTING_CONFIDENCE
            kind: SpanKind = "outlier" if is_rejected else "aligned"
            labels = clip.id, clip.signer, transcript.glosses[position]
            kind = "annotated" if transcript.is_exact else kind
            signs.append(SignInstance(*labels, start, end, round(confidence, 3), kind))
        frame_count = int(store.n_frames[transcript.store_index])
        has_rests = transcript.is_complete or not transcript.is_exact
        rows += _add_rests(signs, alignment.active_range, frame_count) if has_rests else signs
    settings = {
        "alignment": "hmm",
        "stride": 1,
        "annotated_clips": sum(transcript.is_exact for transcript in transcripts),
        "inconsistent_glosses": cut_agreement.list_inconsistent_glosses(agreements, glosses),
    }
    return write_bank(output_directory, rows, unaligned, settings)


def _create_transcript(
    clip: Clip, index: int, known: list[KnownSign] | None, spotted: list[SignInstance] | None
) -> Transcript:
    signs = spotted if known is None else known
    if signs is None:
        return Transcript(index, clip.gloss.split())
    glosses = [sign.gloss for sign in signs]
    ranges = np.array([(sign.start, sign.end) for sign in signs])
    # Only given glosses tell how many signs a clip has.
    is_complete = spotted is None and 0 < len(clip.gloss.split()) <= len(glosses)
    return Transcript(index, glosses, ranges, known is not None, is_complete)


def _find_unalignable_reason(transcript: Transcript, store: FeatureStore) -> str | None:
    frame_count = store.n_frames[transcript.store_index]
    if store.ids[transcript.store_index] in store.no_signer:
        return "no signer in view"
    if not transcript.glosses:
        return "no glosses"
    if frame_count < len(transcript.glosses):
        return f"{frame_count} frames, but its glosses need {len(transcript.glosses)}"
    return None


def _copy_exact_ranges(transcript: Transcript) -> ClipAlignment:
    if transcript.ranges is None or not transcript.is_exact:
        raise SltError("aligning RGB frames needs --embeddings, the output of slt embed")
    ranges = transcript.ranges
    return ClipAlignment(
        ranges, (int(ranges[0, 0]), int(ranges[-1, 1])), np.zeros((len(ranges), 0))
    )


def _add_rests(
    signs: Sequence[SignInstance], active_range: tuple[int, int], frame_count: int
) -> list[SignInstance]:
    (first, last), labels = active_range, (signs[0].id, signs[0].signer, "")
    return [
        SignInstance(*labels, 0, first, 1.0, "rest_before"),
        *signs,
        SignInstance(*labels, last, frame_count, 1.0, "rest_after"),
    ]
