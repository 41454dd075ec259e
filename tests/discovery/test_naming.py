"""Discovered signs take the names of given glosses and of a boundary table, but never by chance."""

import pytest

from slt_fairseq.discovery.given_glosses import link_given_glosses
from slt_fairseq.discovery.output import DiscoveredGlosses, SpottedSign
from slt_fairseq.discovery.renaming import rename_glosses
from slt_fairseq.signs.boundary_table import KnownSign


def test_units_that_always_occur_together_are_not_named():
    assert link_given_glosses([({0, 1, 2}, ["A", "B", "C"])]) == {}
    assert link_given_glosses([({0, 1, 2}, ["B", "A", "C"]), ({2, 3}, ["D", "C"])]) == {
        2: "C",
        3: "D",
    }


@pytest.mark.parametrize(
    ("table_glosses", "given_glosses", "expected"),
    [
        ("CHAIR CHAIR WALL", [], "CHAIR"),
        ("CHAIR", [], "SILLA"),  # a single match
        ("CHAIR CHAIR WALL WALL", [], "SILLA"),  # no majority
        ("MURO MURO", [], "SILLA"),  # corrections of two wrongly spotted signs
        ("CHAIR CHAIR SILLA", [], "SILLA"),
        ("CHAIR CHAIR", ["SILLA"], "SILLA"),
    ],
)
def test_a_gloss_is_renamed_after_the_known_signs_at_its_times(
    table_glosses, given_glosses, expected
):
    signs = [SpottedSign("SILLA", 2, 6, 1.0), SpottedSign("MURO", 12, 16, 1.0)]
    words = {"SILLA": ["silla"], "MURO": ["muro"]}
    glosses = DiscoveredGlosses(dict.fromkeys("abcde", signs), {"dev": signs}, words)
    known = {"abcd"[i]: [KnownSign(0, 10, name)] for i, name in enumerate(table_glosses.split())}
    renamed = rename_glosses(glosses, known, given_glosses)
    for clip_signs in (renamed.train["e"], renamed.dev["dev"]):
        assert [sign.gloss for sign in clip_signs] == [expected, "MURO"]
    assert renamed.words == {expected: ["silla"], "MURO": ["muro"]}
