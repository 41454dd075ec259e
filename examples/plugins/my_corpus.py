"""A corpus plugin. It reads train.jsonl, dev.jsonl and test.jsonl, with one clip per line:

    {"name": "clip0", "file": "clips/clip0.mp4", "signer": "anna", "glosses": ["RAIN"], "text": "…"}

bash egs/custom/run.sh --plugin my_corpus.py --corpus_name my_corpus --corpus DIR --workdir work
"""

import json
from collections.abc import Iterator
from pathlib import Path

import slt_fairseq as slt


def read_split(path: Path) -> Iterator[slt.Clip]:
    for line in path.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        yield slt.Clip(
            id=record["name"],
            text=record["text"],
            media=record["file"],  # relative to the corpus's directory
            signer=record["signer"],  # optional
            gloss=" ".join(record["glosses"]),  # optional
        )


def read_clips(directory: Path) -> dict[str, Iterator[slt.Clip]]:
    """Return the clips by split. Return one list instead to have a split drawn."""
    return {split: read_split(directory / f"{split}.jsonl") for split in ("train", "dev", "test")}


slt.register_corpus("my_corpus", slt.CorpusSpec(read_clips, lang="en", fps=25))
