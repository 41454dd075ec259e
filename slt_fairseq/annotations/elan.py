"""The sentences of a corpus of ELAN files."""

import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slt_fairseq.annotations.clip_records import ClipRecord
from slt_fairseq.annotations.eaf import Annotation, EafDocument, Tier, read_eaf
from slt_fairseq.annotations.glosses import assign_glosses, normalize_gloss_spaces
from slt_fairseq.annotations.sentences import ImportStatistics, TimedSentence, TimedSign
from slt_fairseq.annotations.sign_times import compute_sign_times
from slt_fairseq.annotations.tiers import (
    SignerTiers,
    group_tiers_by_signer,
    matches_any_pattern,
    select_media_link,
)
from slt_fairseq.annotations.video_locator import VideoLocator, is_pose_file
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.progress import track_progress

MAX_LISTED_TIERS = 60
EXPORTED_TEXT_TIERS, EXPORTED_GLOSS_TIERS = "sentence*", "gloss*"


@dataclass(frozen=True)
class ElanSelection:
    """The user's patterns for tiers and videos."""

    text: Sequence[str]
    gloss: Sequence[str]
    video: Sequence[str]


def read_elan(
    paths: list[Path], selection: ElanSelection, videos: VideoLocator, statistics: ImportStatistics
) -> list[TimedSentence]:
    if not selection.text and all(read_eaf(path).is_exported for path in paths):
        gloss_patterns = selection.gloss or [EXPORTED_GLOSS_TIERS]
        selection = replace(selection, text=[EXPORTED_TEXT_TIERS], gloss=gloss_patterns)
    elif not selection.text:
        counts = sum(map(_count_annotations, _iterate_documents(paths)), Counter[str]())
        if len(counts) != 1:
            raise SltError(
                "name the translations with --text-tier, and any glosses with --gloss-tier; "
                + _format_tier_counts(counts)
            )
        selection = replace(selection, text=[glob.escape(*counts)])
    sentences: list[TimedSentence] = []
    counts = Counter()
    for document in _iterate_documents(paths):
        counts.update(_count_annotations(document))
        sentences += _read_sentences(document, selection, videos, statistics)
    for option, patterns in (("--text-tier", selection.text), ("--gloss-tier", selection.gloss)):
        for pattern in patterns:
            if not any(matches_any_pattern(name, [pattern]) for name in counts):
                raise SltError(f"{option} {pattern!r} fits no tier; {_format_tier_counts(counts)}")
    return normalize_gloss_spaces(sentences, statistics)


def _iterate_documents(paths: list[Path]) -> Iterator[EafDocument]:
    with track_progress("reading", len(paths), "file") as progress:
        for path in paths:
            yield read_eaf(path)
            progress.update(1)


def _count_annotations(document: EafDocument) -> Counter[str]:
    return Counter({tier.name: len(tier.annotations) for tier in document.tiers})


def _format_tier_counts(counts: Counter[str]) -> str:
    tiers = [f"{name!r} ({count:,})" for name, count in counts.most_common()]
    listing = format_truncated_list(tiers, MAX_LISTED_TIERS) or "none"
    return f"the tiers, with their numbers of annotations, are {listing}"


def _read_sentences(
    document: EafDocument,
    selection: ElanSelection,
    videos: VideoLocator,
    statistics: ImportStatistics,
) -> list[TimedSentence]:
    path = document.path
    text_tiers = [tier for tier in document.tiers if matches_any_pattern(tier.name, selection.text)]
    glosses = [
        t
        for t in document.tiers
        if matches_any_pattern(t.name, selection.gloss) and t not in text_tiers
    ]
    if not any(tier.annotations for tier in text_tiers):
        statistics.record_dropped("files", "without translations")
        statistics.add_note("No translations", path.name)
        return []
    signers = [
        s for s in group_tiers_by_signer(document, text_tiers, glosses) if s.text.annotations
    ]
    statistics.read_counts["sentences"] += sum(len(tier.annotations) for tier in text_tiers)
    statistics.read_counts["glosses"] += sum(len(tier.annotations) for tier in glosses)
    for tier in glosses:
        if not any(tier in signer.glosses for signer in signers):
            statistics.record_dropped(
                "glosses", "of a signer without translations", len(tier.annotations)
            )

    sentences = []
    for signer in signers:
        statistics.add_note(
            "Tiers read", " + ".join(tier.name for tier in (signer.text, *signer.glosses))
        )
        spans = _filter_usable_annotations(signer.text, statistics)
        media, origin = _find_signer_media(document, signer, selection, videos)
        clip_ids = _read_clip_ids(document, signer.text)
        if media is None and clip_ids:
            statistics.add_note("No media were found, so the column media is empty", path.name)
        elif media is None:
            statistics.record_dropped("sentences", "without a video", len(spans))
            statistics.record_dropped(
                "glosses", "without a video", sum(len(t.annotations) for t in signer.glosses)
            )
            statistics.add_note("No video was found (see --media and --video)", path.name)
            continue
        # A label such as A identifies a signer only within one file.
        name = signer.text.participant or (signer.label and f"{path.stem} {signer.label}")
        for span, sentence_glosses in zip(
            spans, assign_glosses(spans, signer.glosses, statistics), strict=True
        ):
            start, end = round(span.start) + origin, round(span.end) + origin
            values = tuple(gloss.value for gloss in sentence_glosses)
            clip_id = clip_ids.get(span[:2], "")
            sentence = TimedSentence(path, media, start, end, span.value, name, values, (), clip_id)
            sentences.append(_add_signs(sentence, span, sentence_glosses, document, statistics))
    if len({(s.media, s.signer) for s in sentences}) > len({s.media for s in sentences}):
        statistics.add_note(
            "Signers share a video, but features need one signer in view", path.name
        )
    return sentences


def _read_clip_ids(document: EafDocument, text_tier: Tier) -> dict[tuple[float, float], str]:
    """Return the clip ids that slt annotate gave the sentences, by their start and end."""
    return {
        (annotation.start, annotation.end): annotation.value
        for tier in document.tiers
        if document.is_exported
        and tier.linguistic_type == "id"
        and text_tier.name in tier.ancestors
        for annotation in tier.annotations
    }


def _add_signs(
    sentence: TimedSentence,
    span: Annotation,
    glosses: list[Annotation],
    document: EafDocument,
    statistics: ImportStatistics,
) -> TimedSentence:
    """Return `sentence` with the times of its `glosses`, unless only an aligner has set them."""
    start, end = round(span.start), round(span.end)
    clip = document.clips.get(sentence.clip_id, ClipRecord(start, end, end))
    if is_moved := clip.start != start:
        statistics.add_note(
            "A sentence with a moved start has a new id; its signs belong to the original clip",
            sentence.clip_id,
        )
    statistics.read_counts["signs"] += len(glosses)
    if document.is_unmodified_export and clip.origin != "annotated":
        statistics.record_dropped(
            "signs", "in files of slt annotate that nobody saved", len(glosses)
        )
        return sentence
    signs = compute_sign_times(glosses, clip, statistics)
    if clip.origin and not signs:  # all were deleted, so the clip must not be aligned again
        signs = (TimedSign("", 0, clip.last_frame_end - clip.start),)
    return replace(sentence, signs=signs, is_moved=is_moved)


def _filter_usable_annotations(tier: Tier, statistics: ImportStatistics) -> list[Annotation]:
    kept = []
    for annotation in tier.annotations:
        if not annotation.value:
            statistics.record_dropped("sentences", "empty")
        elif not (annotation.is_exact and annotation.start < annotation.end):
            statistics.record_dropped("sentences", "without times of their own")
        else:
            kept.append(annotation)
    return sorted(kept)


def _find_signer_media(
    document: EafDocument, signer: SignerTiers, selection: ElanSelection, videos: VideoLocator
) -> tuple[Path | None, int]:
    """Return the signer's video or .pose file, and the milliseconds to add to the times."""
    pose_document = replace(document, links=document.pose_links)
    if document.pose_links and any(map(is_pose_file, selection.video)):
        return _find_linked_media(pose_document, signer, selection.video, videos)
    media, origin = _find_linked_media(document, signer, selection.video, videos)
    if document.pose_links not in ([], document.links) and (media is None or is_pose_file(media)):
        # The video is missing, and its .pose file may have another name or time origin.
        patterns = selection.video if len(document.pose_links) > 1 else []
        pose_file, pose_origin = _find_linked_media(pose_document, signer, patterns, videos)
        if pose_file and (media or len(document.pose_links) >= len(document.links)):
            return pose_file, pose_origin
    return media, origin


def _find_linked_media(
    document: EafDocument, signer: SignerTiers, patterns: Sequence[str], videos: VideoLocator
) -> tuple[Path | None, int]:
    path = document.path
    if not document.links:
        return videos.find_by_name(path.stem, path), 0
    link = select_media_link(document, signer, patterns)
    if link is None:
        return None, 0
    media = videos.find_by_link(link, path)
    if media is None and len(document.links) == 1:  # both may have been renamed
        media = videos.find_by_name(path.stem, path)
    return media, link.origin
