import numpy as np
import pytest

from slt_fairseq.errors import SltError
from slt_fairseq.signs.boundary_table import read_boundary_table

HEADER = "id\tgloss\tstart\tend\tunit\n"
EXPECTED = {"a": [(0, 10, "RAIN"), (12, 25, "SÜD")]}


def read_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "signs.tsv").write_bytes(text.encode(encoding))
    return read_boundary_table(tmp_path / "signs.tsv", {"a": 50, "b": 50}, 25, {"dev"})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id\tgloss\tstart\tend\na\tRAIN\t0\t10\na\tSÜD\t12\t25\ndev\tX\t0\t999\n", "utf-8"),
        ("id\tgloss\tstart\tend\r\na\tSÜD\t12.0\t25.0\r\na \tRAIN \t0\t10\r\n\r\n", "utf-8-sig"),
        (HEADER + "a\tRAIN\t0\t0.4\tseconds\na\tSU\u0308D\t0.48\t1\tSeconds\n", "utf-8"),
        (HEADER + "a\tRAIN\t0\t10\tframes\na\tRAIN\t0\t10\t\na\tSÜD\t12\t25\t\n", "utf-8"),
        (HEADER + "a\tRAIN\t0\t10\t\na\t\t10\t12\t\na\tSÜD\t0,48\t1,0\tseconds\n", "utf-8"),
    ],
)
def test_tables_as_people_save_them_give_the_same_signs(tmp_path, text, encoding):
    assert read_text(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("c\tRAIN\t0\t10\t", "the corpus has no clip c"),
        ("a\tRAIN SUN\t0\t10\t", "has a space"),
        ("a\tRAIN\t0.4\t1.2\t", "add a column unit with the value seconds"),
        ("a\tRAIN\t-1\t10\t", "whole number of frames"),
        ("a\tRAIN\t10\t10\t", "end must be after start"),
        ("a\tRAIN\t0\t\t", "end is empty"),
        ("a\tRAIN\t400\t800\t", "clip a has 50 frames"),
        ("a\tRAIN\t0\t10\tms", "unit must be frames or seconds"),
        ("dev\tRAIN\t0\t10\t", "lists no training clip"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(tmp_path, rows, message):
    with pytest.raises(SltError, match=f"signs.tsv.*{message}"):
        read_text(tmp_path, f"{HEADER}{rows}\n")


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_signs_become_ordered_and_disjoint(tmp_path, seed):
    rng = np.random.default_rng(seed)
    starts = 8 * np.arange(6) + rng.integers(0, 3, 6)
    rows = [f"a\tG{i}\t{start}\t{start + rng.integers(1, 13)}\t" for i, start in enumerate(starts)]
    signs = read_text(tmp_path, HEADER + "\n".join(rng.permutation(rows)))["a"]
    assert [sign.gloss for sign in signs] == [f"G{index}" for index in range(6)]
    edges = [edge for sign in signs for edge in sign[:2]]
    assert edges == sorted(edges) and edges[-1] <= 50
    assert all(sign.start < sign.end for sign in signs)
