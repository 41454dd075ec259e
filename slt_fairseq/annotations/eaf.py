"""Reads one ELAN file as tiers of timed annotations.

pympi reads the elements. The times are computed here, as its own queries fail on unaligned time
slots, on missing parents and on chains of reference tiers, and ignore the order of subdivisions.
"""

import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from pympi import Eaf

from slt_fairseq.annotations.clip_records import CLIPS_PROPERTY, ClipRecord, parse_clip_records
from slt_fairseq.annotations.video_locator import MediaLink, is_pose_file
from slt_fairseq.corpus.media_paths import VIDEO_SUFFIXES
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.files.signatures import has_valid_eaf_digest
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_DOCUMENT_MB, check_file_size

AUTOMATIC_ANNOTATOR = "slt_fairseq (automatic alignment)"  # of the tiers that slt annotate writes
ANNOTATIONS_FORMAT = FileFormat("annotations", 1)

_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_REQUIRED_ELEMENTS = ("HEADER", "MEDIA_DESCRIPTOR", "PROPERTY", "TIME_ORDER", "TIER")
_AUDIO_SUFFIXES = (".wav", ".mp3", ".m4a", ".flac", ".aif", ".aiff")


class Annotation(NamedTuple):
    start: float  # milliseconds; NaN if unknown
    end: float
    is_exact: bool  # False if a time is only estimated from its neighbours or its parent
    value: str = ""

    @property
    def has_times(self) -> bool:
        return self.start <= self.end


@dataclass(frozen=True, eq=False)
class Tier:
    name: str
    participant: str  # its own, or its parent's
    ancestors: tuple[str, ...]
    annotator: str
    linguistic_type: str
    annotations: list[Annotation]


@dataclass(frozen=True)
class EafDocument:
    path: Path
    tiers: list[Tier]
    links: list[MediaLink]  # the videos, or else the .pose files, or else all media except audio
    pose_links: list[MediaLink]
    is_exported: bool  # whether slt annotate wrote it
    is_unmodified_export: bool  # whether nobody has saved it since
    clips: dict[str, ClipRecord]  # by id; empty unless it is exported


def read_eaf(path: Path) -> EafDocument:
    check_file_size(path, MAX_DOCUMENT_MB)
    try:
        eaf = _parse_eaf(path)
        properties = dict(eaf.properties)
        is_exported = properties.get("format") == ANNOTATIONS_FORMAT.version_header["format"]
        return EafDocument(
            path,
            _read_tiers(eaf),
            *_read_media_links(eaf),
            is_exported,
            is_exported and has_valid_eaf_digest(path.read_bytes()),
            parse_clip_records(properties.get(CLIPS_PROPERTY) or "{}"),
        )
    except ElementTree.ParseError as error:
        cause = f"its XML is broken, or not in the encoding that it declares: {error}"
    except KeyError as error:
        cause = f"{error} is missing"
    except IndexError:
        cause = "an annotation has no ANNOTATION_VALUE"
    except (LookupError, ValueError, OverflowError, RecursionError) as error:
        cause = str(error.args[0])
    raise SltError(f"{path} is not a valid ELAN file ({cause}); save it again with ELAN")


class _NoDoctypeTreeBuilder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which could define entities")


def _parse_eaf(path: Path) -> Any:
    """Parse only the required elements, since pympi fails on optional attributes of others."""
    tree = ElementTree.parse(path, ElementTree.XMLParser(target=_NoDoctypeTreeBuilder()))
    root = tree.getroot()
    if root.tag != "ANNOTATION_DOCUMENT":
        raise ValueError(f"its root element is {root.tag}")
    for element in (root, *root.findall("HEADER")):
        element[:] = [child for child in element if child.tag in _REQUIRED_ELEMENTS]
    for element in root.findall("HEADER/PROPERTY"):
        element.attrib.setdefault("NAME", "")
    root.set(_SCHEMA_ATTRIBUTE, "")
    with tempfile.NamedTemporaryFile() as pruned_file:  # it reads only from a path
        tree.write(pruned_file.name, "utf-8")
        eaf = Eaf(pruned_file.name, suppress_version_warning=True)
    if (units := eaf.header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
        raise ValueError(f"its times are in {units}, not milliseconds")
    if len(eaf.tiers) < len(root.findall("TIER")):
        raise ValueError("two tiers have the same name")
    if len(eaf.annotations) < len(root.findall("TIER/ANNOTATION/*")):
        raise ValueError("two annotations have the same id")
    return eaf


def _read_media_links(eaf: Any) -> tuple[list[MediaLink], list[MediaLink]]:
    """Return the `links` and `pose_links` of an `EafDocument`."""
    videos: list[MediaLink] = []
    poses: list[MediaLink] = []
    other_links: list[MediaLink] = []
    for media in eaf.media_descriptors:
        urls = (media.get(key, "").strip() for key in ("MEDIA_URL", "RELATIVE_MEDIA_URL"))
        link = MediaLink(next(urls), next(urls), int(media.get("TIME_ORIGIN") or 0))
        name, kind = link.name.lower(), media.get("MIME_TYPE", "")
        if is_pose_file(name):
            poses.append(link)
        elif name.endswith(VIDEO_SUFFIXES) or (name and kind.startswith("video")):
            videos.append(link)
        elif name and not name.endswith(_AUDIO_SUFFIXES) and not kind.startswith("audio"):
            other_links.append(link)
    return list(dict.fromkeys(videos or poses or other_links)), list(dict.fromkeys(poses))


def _read_tiers(eaf: Any) -> list[Tier]:
    parents = {
        name: {tier[2].get("PARENT_REF")} & eaf.tiers.keys() for name, tier in eaf.tiers.items()
    }
    order = list(TopologicalSorter(parents).static_order())
    times = _compute_slot_times(eaf, order)
    annotations_by_id: dict[str, Annotation] = {}
    tiers: dict[str, Tier] = {}
    for name in order:
        aligned, references, attributes, _ = eaf.tiers[name]
        for key, (first, last, value, _) in aligned.items():
            is_exact = None not in (eaf.timeslots[first], eaf.timeslots[last])
            annotations_by_id[key] = Annotation(
                times[first], times[last], is_exact, clean_text(value)
            )
        annotations_by_id |= _resolve_reference_annotations(references, annotations_by_id)
        parent = tiers.get(attributes.get("PARENT_REF"))
        tiers[name] = Tier(
            clean_text(name),
            clean_text(attributes.get("PARTICIPANT", "")) or (parent.participant if parent else ""),
            (parent.name, *parent.ancestors) if parent else (),
            attributes.get("ANNOTATOR", ""),
            attributes.get("LINGUISTIC_TYPE_REF", ""),
            [annotations_by_id[key] for key in (*aligned, *references)],
        )
    return [tiers[name] for name in eaf.tiers]


def _compute_slot_times(eaf: Any, order: list[str]) -> dict[str, float]:
    """Return each slot's time. Interpolate unaligned slots in their tier, or else globally."""
    times = {slot: float(time) for slot, time in eaf.timeslots.items() if time is not None}
    for name in order:
        successors = {first: last for first, last, *_ in eaf.tiers[name][0].values()}
        for first in [slot for slot in successors if slot in times]:
            chain = [first, successors.pop(first)]
            while chain[-1] not in times and chain[-1] in successors:
                chain.append(successors.pop(chain[-1]))
            if len(chain) > 2 and chain[-1] in times:
                interpolated = np.linspace(times[first], times[chain[-1]], len(chain))
                times.update(zip(chain, interpolated.tolist(), strict=True))
    values = np.array([times.get(slot, math.nan) for slot in eaf.timeslots])
    if len(known_indices := np.flatnonzero(~np.isnan(values))):
        values = np.interp(
            np.arange(len(values)), known_indices, values[known_indices], math.nan, math.nan
        )
    return dict(zip(eaf.timeslots, values.tolist(), strict=True))


def _resolve_reference_annotations(
    references: dict[str, Any], annotations_by_id: dict[str, Annotation]
) -> dict[str, Annotation]:
    """Divide each parent's time span equally among its reference annotations, in chain order."""
    children = defaultdict(list)
    for key, (parent, *_) in references.items():
        children[parent].append(key)
    resolved = {}
    for parent, keys in children.items():
        successors = {references[key][2]: key for key in keys}
        chain: list[str] = []
        while key := successors.pop(chain[-1] if chain else None, ""):
            chain.append(key)
        start, end, is_exact, _ = annotations_by_id.get(
            parent, Annotation(math.nan, math.nan, False)
        )
        step = (end - start) / len(keys)
        for n, key in enumerate(chain if len(chain) == len(keys) else keys):
            span = start + n * step, start + (n + 1) * step
            resolved[key] = Annotation(
                *span, is_exact and len(keys) == 1, clean_text(references[key][1])
            )
    return resolved
