"""Alignments as ELAN files, one for each media file.

Each stores the hash of its own content, so that an edited file is detected and not overwritten.
"""

import mimetypes
import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

from pympi.Elan import Eaf, to_string

from slt_fairseq.annotations.clip_records import CLIPS_PROPERTY, ClipRecord, format_clip_records
from slt_fairseq.annotations.eaf import ANNOTATIONS_FORMAT, AUTOMATIC_ANNOTATOR
from slt_fairseq.annotations.video_locator import compute_relative_path
from slt_fairseq.corpus.media_paths import detect_media_kind
from slt_fairseq.errors import get_control_picture
from slt_fairseq.export.alignments import AlignedClip
from slt_fairseq.files import hash_lines, write_text
from slt_fairseq.files.ownership import is_replaceable
from slt_fairseq.files.signatures import EAF_PLACEHOLDER_DIGEST, embed_eaf_digest
from slt_fairseq.progress import track_progress
from slt_fairseq.signs.bank import SignInstance

DISCOVERY_ANNOTATOR = "slt_fairseq (discovered by a model)"
MAX_STEM_BYTES = 200

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# Each kind of tier, with its parent tier and its ELAN constraint.
_TIERS = {
    "sentence": (None, None),
    "gloss": ("sentence", "Included_In"),
    "confidence": ("gloss", "Symbolic_Association"),
    "words": ("gloss", "Symbolic_Association"),
    "note": ("gloss", "Symbolic_Association"),
    "id": ("sentence", "Symbolic_Association"),
}


def write_eaf_files(directory: Path, clips: list[AlignedClip]) -> tuple[list[str], list[str]]:
    """Return the names of the written files, and of the user's files that were skipped."""
    files = _group_clips_by_filename(clips)
    written, skipped = [], []
    with track_progress("writing", len(files), "file") as progress:
        for name, file_clips in files.items():
            path = directory / name
            if not is_replaceable(path):
                skipped.append(name)
            else:
                write_text(
                    path,
                    embed_eaf_digest(_build_eaf_document(file_clips, directory).encode()).decode(),
                )
                written.append(name)
            progress.update(1)
    return written, skipped


def _group_clips_by_filename(clips: list[AlignedClip]) -> dict[str, list[AlignedClip]]:
    """Return `clips` by file name. Each part of an archive has its own timeline and file."""
    recordings = defaultdict(list)
    for aligned in clips:
        recordings[aligned.clip.media, aligned.clip.part].append(aligned)
    names = {}
    for (media, part), file_clips in recordings.items():
        path = Path(media)
        name = file_clips[0].clip.id if part else path.name if path.is_dir() else path.stem
        name = re.sub(r'^[.\s]+|[\x00-\x1f/\\:*?"<>|]', "_", name)
        names[media, part] = name.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    name_counts = Counter(name.casefold() for name in names.values())
    files = {}
    for key, name in names.items():
        if any(aligned.signs for aligned in recordings[key]):
            suffix = f"-{hash_lines(key)[:8]}" if name_counts[name.casefold()] > 1 else ""
            files[f"{name}{suffix}.eaf"] = recordings[key]
    return files


def _build_eaf_document(clips: list[AlignedClip], directory: Path) -> str:
    eaf = Eaf(author=AUTOMATIC_ANNOTATOR)
    eaf.adocument["DATE"] = datetime.now(UTC).isoformat(timespec="seconds")
    eaf.header["TIME_UNITS"] = "milliseconds"
    eaf.remove_tier("default")
    kinds = {"sentence", "gloss", "id"}.union(
        *(_describe_sign(aligned, sign) for aligned in clips for sign in aligned.signs)
    )
    definitions = {kind: definition for kind, definition in _TIERS.items() if kind in kinds}
    for kind, (_, constraint) in definitions.items():
        eaf.add_linguistic_type(kind, constraint, constraint != "Symbolic_Association")
    if not clips[0].clip.part:
        _link_media_file(eaf, Path(clips[0].clip.media), directory)
    for label, tier_clips in _group_clips_by_tier(clips).items():
        tiers = {kind: f"{kind} {label}".strip() for kind in definitions}
        signer = tier_clips[0].clip.signer or None
        is_discovered = any(aligned.discovered_words for aligned in tier_clips)
        for kind, (parent, _) in definitions.items():
            is_model_output = is_discovered and "gloss" in (kind, parent)
            annotator = DISCOVERY_ANNOTATOR if is_model_output else AUTOMATIC_ANNOTATOR
            eaf.add_tier(tiers[kind], kind, parent and tiers[parent], part=signer, ann=annotator)
        for aligned in tier_clips:
            eaf.add_annotation(tiers["sentence"], aligned.start, aligned.end, aligned.clip.text)
            _add_reference_annotations(eaf, {tiers["id"]: aligned.clip.id})
            for sign in aligned.signs:
                eaf.add_annotation(tiers["gloss"], sign.start, sign.end, sign.gloss)
                values = _describe_sign(aligned, sign)
                _add_reference_annotations(eaf, {tiers[kind]: values[kind] for kind in values})
    records = {
        each.clip.id: ClipRecord(each.start, each.end, each.last_frame_end, _get_origin(each.signs))
        for each in clips
    }
    digest_property = {"sha256": EAF_PLACEHOLDER_DIGEST.decode()}
    eaf.properties = list(
        {
            "lastUsedAnnotationId": eaf.maxaid,
            **ANNOTATIONS_FORMAT.version_header,
            **digest_property,
            CLIPS_PROPERTY: format_clip_records(records),
        }.items()
    )
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + _INVALID_XML_CHARACTERS.sub(
        get_control_picture, to_string(eaf)
    )


def _get_origin(signs: list[SignInstance]) -> str:
    """Return the `origin` of a `ClipRecord`."""
    kinds = {sign.kind for sign in signs}
    return "annotated" if kinds == {"annotated"} else "aligned" if kinds else ""


def _describe_sign(aligned: AlignedClip, sign: SignInstance) -> dict[str, str]:
    """Return the non-empty annotations that depend on the gloss of `sign`, by kind of tier."""
    words = aligned.discovered_words.get(sign.gloss) if sign.kind != "annotated" else None
    notes = [] if sign.kind == "aligned" else [str(sign.kind)]
    notes += [] if words is None else ["discovered by a model"]
    values = {"confidence": f"{sign.confidence:.3f}", "words": words, "note": ", ".join(notes)}
    return {kind: value for kind, value in values.items() if value}


def _link_media_file(eaf: Eaf, media: Path, directory: Path) -> None:
    """Link `media` by absolute and relative URL, without percent-encoding, as ELAN does."""
    relative = compute_relative_path(media, directory)
    is_video = detect_media_kind(media) == "video"
    kind = (mimetypes.guess_type(f"a{media.suffix}")[0] or "video/*") if is_video else "unknown"
    eaf.add_linked_file(
        f"file://{media}", relative if relative.startswith("../") else f"./{relative}", kind
    )


def _group_clips_by_tier(clips: list[AlignedClip]) -> dict[str, list[AlignedClip]]:
    """Return `clips` by tier label. Overlapping clips get separate tiers, as ELAN requires."""
    clips_by_label: dict[str, list[AlignedClip]] = {}
    for aligned in sorted(clips, key=lambda aligned: aligned.start):
        signer = label = aligned.clip.signer
        number = 1
        while (tier_clips := clips_by_label.setdefault(label, [])) and (
            tier_clips[-1].end > aligned.start or tier_clips[-1].clip.signer != signer
        ):
            number += 1
            label = f"{signer} ({number})".strip()
        tier_clips.append(aligned)
    return clips_by_label


def _add_reference_annotations(eaf: Eaf, values_by_tier: dict[str, str]) -> None:
    """Annotate the last annotation. pympi finds the parent by a time, which may be ambiguous."""
    parent = f"a{eaf.maxaid}"
    for tier, value in values_by_tier.items():
        eaf.tiers[tier][1][eaf.generate_annotation_id()] = (parent, value, None, None)
