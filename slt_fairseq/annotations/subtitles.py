"""Reads the sentences of subtitle files, and matches the files to their videos."""

import re
from collections import defaultdict
from pathlib import Path

from slt_fairseq.annotations.cue_processing import extract_speech_cues
from slt_fairseq.annotations.cues import read_cues
from slt_fairseq.annotations.sentence_boundaries import detect_boundary_style, join_sentences
from slt_fairseq.annotations.sentences import ImportStatistics, TimedSentence
from slt_fairseq.annotations.video_locator import VideoLocator
from slt_fairseq.corpus.media_paths import MEDIA_SUFFIXES
from slt_fairseq.errors import SltError
from slt_fairseq.progress import track_progress

_TAG = re.compile(r"[A-Za-z][\w-]*")  # the de or forced of talk.de.forced.srt, but not a take's 2
_LANGUAGE = re.compile(r"(?!cc\b|sdh\b)([a-z]{2,3})(?:[-_].*)?")


def read_subtitles(
    paths: list[Path],
    lang: str,
    join_cues: bool,
    videos: VideoLocator,
    statistics: ImportStatistics,
) -> list[TimedSentence]:
    selected = _select_subtitle_files(paths, lang.lower(), videos, statistics)
    sentences = []
    with track_progress("reading", len(selected), "file") as progress:
        for media, path in selected.items():
            raw_cues = read_cues(path)
            statistics.read_counts["cues"] += len(raw_cues)
            cues = extract_speech_cues(raw_cues, statistics)
            if not cues:
                statistics.record_dropped("files", "without speech")
                statistics.add_note("No speech", path.name)
            elif join_cues:
                style = detect_boundary_style(cues)
                cues = join_sentences(cues, style)
                if style.value:
                    statistics.add_note(style.value, path.name)
            statistics.read_counts["sentences"] += len(cues)
            source = path.with_name(media.name)
            sentences += [TimedSentence(source, media, c.start, c.end, c.lines[0]) for c in cues]
            progress.update(1)
    return sentences


def _select_subtitle_files(
    paths: list[Path], lang: str, videos: VideoLocator, statistics: ImportStatistics
) -> dict[Path, Path]:
    """Return one subtitle file for each video."""
    files_by_video: dict[Path, dict[Path, list[str]]] = defaultdict(dict)
    for path in paths:
        media, tags = _find_video(path, videos)
        if media:
            files_by_video[media][path] = tags
        else:
            statistics.record_dropped("files", "without a video")
            statistics.add_note("No video was found (see --media)", path.name)
    language_pattern = re.compile(f"{re.escape(lang)}([-_]|$)")
    selected = {}
    languages: dict[str, Path] = {}
    for media, files in files_by_video.items():
        matches = list(files)
        if lang:
            tagged = [path for path in files if any(map(language_pattern.match, files[path]))]
            matches = tagged or [path for path in files if not _parse_language(files[path])]
            statistics.record_dropped("files", "in another language", len(files) - len(matches))
        if len(matches) > 1:
            raise SltError(
                f"{matches[0]} and {matches[1]} both subtitle {media.name}; choose by language "
                "with --lang, or list only the files to read"
            )
        for path in matches:
            selected[media] = languages[_parse_language(files[path])] = path
    if not lang and len(tagged_paths := [path for name, path in languages.items() if name]) > 1:
        raise SltError(
            f"{tagged_paths[0]} and {tagged_paths[1]} differ in language; choose one with --lang"
        )
    return selected


def _find_video(path: Path, videos: VideoLocator) -> tuple[Path | None, list[str]]:
    """Return the video whose stem is a prefix of the file's name, and the tags that follow it."""
    stem = path.stem
    tags: list[str] = []
    while not (media := videos.find_by_name(stem, path)):
        stem, _, tag = stem.rpartition(".")
        if not stem or not _TAG.fullmatch(tag):
            break
        if f".{tag.lower()}" not in MEDIA_SUFFIXES:  # as in talk.mov.srt
            tags.insert(0, tag.lower())
    return media, tags


def _parse_language(tags: list[str]) -> str:
    return next((match[1] for tag in tags if (match := _LANGUAGE.fullmatch(tag))), "")
