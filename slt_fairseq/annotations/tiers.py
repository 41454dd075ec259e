"""Assigns the tiers and videos of an ELAN file to signers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import combinations

from slt_fairseq.annotations.eaf import AUTOMATIC_ANNOTATOR, EafDocument, Tier
from slt_fairseq.annotations.video_locator import MediaLink
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text

MAX_GLOSS_TIERS = 3  # of one signer: left hand, right hand, both hands


@dataclass
class SignerTiers:
    text: Tier
    label: str  # the distinctive words of its tier's name, such as S1
    glosses: list[Tier] = field(default_factory=list)


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    """Return whether `name` equals or glob-matches one of `patterns`, ignoring case."""
    name = clean_text(name).casefold()
    return any(
        name == p or fnmatchcase(name, p) for p in (clean_text(p).casefold() for p in patterns)
    )


def group_tiers_by_signer(
    document: EafDocument, text_tiers: list[Tier], glosses: list[Tier]
) -> list[SignerTiers]:
    """Return one group per text tier. Omit the gloss tiers that belong to none."""
    for tier, other in combinations(text_tiers, 2):
        if _have_same_signer(tier, other):
            raise SltError(
                f"{document.path}: the tiers {tier.name!r} and {other.name!r} seem to translate "
                "the same signer; give a --text-tier that fits only one of them"
            )
    common_words = set.intersection(*(set(_split_words(tier.name)) for tier in text_tiers))
    signers = [SignerTiers(text, _derive_signer_label(text, common_words)) for text in text_tiers]
    for gloss in (tier for tier in glosses if tier.annotations):
        candidates = [
            signer for signer in signers if _is_candidate_gloss_tier(gloss, signer.text, glosses)
        ]
        best = max(
            (_compute_tier_affinity(gloss, signer.text) for signer in candidates), default=None
        )
        owners = [
            signer for signer in candidates if _compute_tier_affinity(gloss, signer.text) == best
        ]
        owners = [signer for signer in owners if signer.text.annotations]
        if len(owners) > 1:
            raise SltError(
                f"{document.path}: the tier {gloss.name!r} may belong to {owners[0].text.name!r} "
                f"or {owners[1].text.name!r}; set each tier's participant in ELAN"
            )
        if owners:
            owners[0].glosses.append(gloss)
    for signer in signers:
        participants = {tier.participant for tier in signer.glosses} - {""}
        if len(signer.glosses) > MAX_GLOSS_TIERS or len(participants) > 1:
            raise SltError(
                f"{document.path}: {', '.join(repr(tier.name) for tier in signer.glosses)} would "
                f"all gloss {signer.text.name!r}; give a --gloss-tier that fits one tier per hand"
            )
    return signers


def select_media_link(
    document: EafDocument, signer: SignerTiers, choices: Sequence[str]
) -> MediaLink | None:
    """Return the signer's linked video. Each of `choices` is PATTERN or WHO=PATTERN."""
    tier = signer.text
    rules = [choice.rpartition("=") for choice in choices]
    names = (tier.participant, tier.name, signer.label)
    signer_patterns = [
        pattern
        for signer_name, _, pattern in rules
        if signer_name and any(matches_any_pattern(n, [signer_name]) for n in names)
    ]
    patterns = (
        signer_patterns
        or [pattern for signer_name, _, pattern in rules if not signer_name]
        or ["*"]
    )
    links = [
        link
        for number, link in enumerate(document.links, 1)
        if matches_any_pattern(link.name, patterns) or str(number) in patterns
    ]
    listing = ", ".join(f"{n} {link.name}" for n, link in enumerate(document.links, 1))
    if not links:
        raise SltError(f"{document.path}: --video {patterns[0]} fits none of its videos: {listing}")
    if signer_links := _filter_links_by_signer(links, tier.participant) or _filter_links_by_signer(
        links, signer.label
    ):
        links = signer_links
    elif not signer_patterns and tier.annotator != AUTOMATIC_ANNOTATOR:
        others = {other.participant for other in document.tiers}
        links = [
            link
            for link in links
            if not any(_filter_links_by_signer([link], other) for other in others)
        ]
    if len(links) > 1:
        raise SltError(
            f"{document.path}: the tier {tier.name!r} may belong to several videos ({listing}); "
            f"choose by name or number, as in --video '*_front.*' or --video '{tier.name}=1'"
        )
    return links[0] if links else None


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", clean_text(name).casefold())


def _derive_signer_label(text: Tier, common_words: set[str]) -> str:
    """Return the distinctive words of a tier's name. Those of slt annotate identify no signer."""
    words = [] if text.annotator == AUTOMATIC_ANNOTATOR else _split_words(text.name)
    return " ".join(word for word in words if word not in common_words)


def _filter_links_by_signer(links: list[MediaLink], signer_name: str) -> list[MediaLink]:
    """Return the links named for `signer_name`. Ignore a number, which may denote a camera."""
    words = " ".join(_split_words(signer_name))
    if not words or words.isdecimal():
        return []
    return [link for link in links if f" {words} " in f" {' '.join(_split_words(link.name))} "]


def _have_same_signer(first_tier: Tier, second_tier: Tier) -> bool:
    annotators = first_tier.annotator, second_tier.annotator
    if first_tier.participant != second_tier.participant or AUTOMATIC_ANNOTATOR in annotators:
        return False
    first, second = (
        {a[:2] for a in tier.annotations if a.value} for tier in (first_tier, second_tier)
    )
    min_count = min(len(first), len(second))
    return min_count > 0 and (bool(first_tier.participant) or 2 * len(first & second) > min_count)


def _compute_tier_affinity(gloss: Tier, text: Tier) -> tuple[bool, bool, int]:
    """Return a sort key: tier dependency, equal participant, number of shared name words."""
    is_related = text.name in gloss.ancestors or gloss.name in text.ancestors
    has_same_participant = bool(gloss.participant) and gloss.participant == text.participant
    return (
        is_related,
        has_same_participant,
        len(set(_split_words(gloss.name)) & set(_split_words(text.name))),
    )


def _is_candidate_gloss_tier(gloss: Tier, text: Tier, glosses: list[Tier]) -> bool:
    if gloss.participant and text.participant:
        return gloss.participant == text.participant
    is_related, _, words = _compute_tier_affinity(gloss, text)
    # "Translation S1" takes "Gloss S1" and leaves "Gloss S2", even with no "Translation S2".
    return is_related or words == max(_compute_tier_affinity(other, text)[2] for other in glosses)
