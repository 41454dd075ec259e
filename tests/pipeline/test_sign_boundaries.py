"""Stages 3 and 4 on RGB frames, where only known boundaries spare the recogniser."""

import numpy as np

from slt_fairseq.signs.bank import read_signs
from slt_fairseq.text.table import write_table
from tests.footage import write_rgb_corpus
from tests.helpers import TINY_MODEL_FLAGS
from tests.pipeline.test_best import run_recipe

OPTIONS = [
    *("--feats", "rgb", "--frame_size", 32, "--embeddings", "false", "--method", "best"),
    *("--sign_boundaries", "signs.tsv", "--stop_stage", 4, "--ctc_updates", 2),
    *("--ctc_args", f"{TINY_MODEL_FLAGS} --backbone tiny"),
]


def test_the_recognizer_is_trained_only_for_clips_without_boundaries(tmp_path):
    truth = [(sign.id, sign.gloss, sign.start, sign.end) for sign in write_rgb_corpus(tmp_path)]

    def build_bank(rows):
        write_table(tmp_path / "signs.tsv", ["id", "gloss", "start", "end"], rows)
        run_recipe(tmp_path, *OPTIONS)
        path = max(tmp_path.glob("work/dump/bank/*/bank.tsv"), key=lambda p: p.stat().st_mtime)
        return read_signs(path.parent)

    assert [(sign.id, *sign[2:5]) for sign in build_bank(truth)] == truth
    assert not list(tmp_path.glob("work/exp/recognizer*"))

    signs = build_bank(truth[:30])
    assert list(tmp_path.glob("work/exp/recognizer*"))
    assert [(sign.id, *sign[2:5]) for sign in signs if sign.kind == "annotated"] == truth[:30]
    errors = np.subtract([sign[3:5] for sign in signs], [row[2:] for row in truth])
    assert np.abs(errors[30:]).mean() < 2  # an embedding covers 4 frames
