"""The tables that list an export's samples. Each is written as a stream."""

import gzip
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path

from slt_fairseq.export.samples import ExportSample
from slt_fairseq.files import write_atomically
from slt_fairseq.report.samples import classify_spans
from slt_fairseq.text.table import write_table

LABELS_FILENAME, SPANS_FILENAME, CORPUS_FILENAME = TABLE_FILENAMES = (
    "labels.train",
    "spans.tsv",
    "synthetic.tsv",
)

MediaPathGetter = Callable[[ExportSample], str]  # returns a sample's path, relative to the tables


def write_corpus_table(
    path: Path, samples: Iterable[ExportSample], get_media_path: MediaPathGetter
) -> None:
    rows = (
        (sample.id, "train", sample.signer, sample.gloss, sample.text, get_media_path(sample))
        for sample in samples
    )
    write_table(path, ["id", "split", "signer", "gloss", "text", "media"], rows)


def write_span_table(path: Path, samples: Iterable[ExportSample]) -> None:
    rows = (
        (sample.id, index, clip.id, start, end, kinds[index], gloss)
        for sample in samples
        for kinds in [classify_spans([span.gloss for span in sample.spans])]
        for index, (clip, start, end, gloss, *_) in enumerate(sample.spans)
    )
    write_table(path, ["sample", "position", "clip", "start", "end", "kind", "gloss"], rows)


def write_labels(
    path: Path, samples: Iterable[ExportSample], get_media_path: MediaPathGetter
) -> None:
    """Write GFSLT-VLP's label file, a gzipped pickle of one dict, one entry at a time."""
    from slt_fairseq.export.frames import format_frame_filename

    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) as file,
    ):
        file.write(pickle.PROTO + b"\2" + pickle.EMPTY_DICT)
        for sample in samples:
            directory, frame_count = get_media_path(sample), sample.frame_count
            record = {
                "name": sample.id,
                "gloss": sample.gloss,
                "text": sample.text,
                "length": frame_count,
                "imgs_path": [
                    f"{directory}/{format_frame_filename(index + 1)}"
                    for index in range(frame_count)
                ],
            }
            key, value = (pickle.dumps(part, 2)[2:-1] for part in (sample.id, record))
            file.write(key + value + pickle.SETITEM)  # each without its own PROTO and STOP
        file.write(pickle.STOP)
