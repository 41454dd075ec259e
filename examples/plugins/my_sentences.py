"""A sentence source that joins two short training sentences into a new one.

bash egs/custom/run.sh --corpus corpus.tsv --lang en \
    --plugin my_sentences.py --sentences "recombined my_sentences"
"""

import random
from collections.abc import Iterator, Sequence

import slt_fairseq as slt

PAIRS_PER_CLIP = 2


@slt.register_sentence_source("my_sentences")
def join_sentences(clips: Sequence[slt.Clip], rng: random.Random) -> Iterator[tuple[str, str]]:
    """Two short training sentences, concatenated."""
    glossed_clips = [clip for clip in clips if clip.gloss]
    glossed_clips.sort(key=lambda clip: len(clip.gloss.split()))
    short_clips = glossed_clips[: len(glossed_clips) // 2]
    for _ in range(PAIRS_PER_CLIP * len(glossed_clips)):
        first, second = rng.sample(short_clips, 2)  # use only rng, so that --seed reproduces it
        # The filters drop duplicates, and pairs that contain a dev or test sentence.
        yield f"{first.gloss} {second.gloss}", f"{first.text} {second.text}"
