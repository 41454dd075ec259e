import itertools
import random

import pytest

from slt_fairseq.corpus.manifest import Clip, read_manifest, write_manifest
from slt_fairseq.sentences.lexicon import find_links
from slt_fairseq.sentences.pairs import GlossTextPair, read_pairs
from slt_fairseq.sentences.recombination import Recombiner
from slt_fairseq.text.table import read_table
from tests.helpers import run_slt

# The glosses are opaque, and their order differs from that of the words.
LANGUAGES = {
    "en": (
        "On {}, expect {} near the {}.",
        ["Monday Friday Sunday Tuesday", "rain snow fog hail", "coast hills river lake"],
    ),
    "zh": (
        "{}会有{}在{}附近。",
        ["今晚 明早 周末 后天", "大雨 冰雹 雾 台风", "海边 山区 哈尔滨 湖"],
    ),
    "th": (
        "{}จะมี{}ใกล้{}",
        ["วันจันทร์ วันอาทิตย์ พรุ่งนี้ คืนนี้", "ฝน หิมะ หมอก พายุ", "ทะเล ภูเขา แม่น้ำ กรุงเทพ"],
    ),
    "km": (
        "{}នឹងមាន{}នៅជិត{}។",
        ["ថ្ងៃនេះ ថ្ងៃស្អែក យប់នេះ ថ្ងៃអាទិត្យ", "ភ្លៀង ព្រិល អ័ព្ទ ខ្យល់ព្យុះ", "សមុទ្រ ភ្នំ ទន្លេ សួនច្បារ"],
    ),
    "my": (
        "{}မှာ{}အနီး{}ရှိမယ်။",
        ["ဒီနေ့ မနက်ဖြန် တနင်္လာနေ့ ညနေ", "ပင်လယ် တောင် မြစ် ရန်ကုန်", "မိုး နှင်း မြူ မုန်တိုင်း"],
    ),
    "bo": (
        "{}་{}་ལ་{}་འབབ།",
        ["དེ་རིང སང་ཉིན དགོང་མོ ཞོགས་པ", "ལྷ་ས རི་བོ མཚོ གྲོང་ཁྱེར", "ཆར་ཞོད གངས སེར་བ ཟིལ"],
    ),
}
LANGUAGES["km with separators"] = (
    "{}\u200bនឹង\u200bមាន\u200b{}\u200bនៅ\u200bជិត\u200b{}។",
    LANGUAGES["km"][1],
)


def build_all_pairs(lang):
    template, classes = LANGUAGES[lang]
    return [
        GlossTextPair(
            f"G2{c} G0{a} G1{b} WILL",
            template.format(
                *(words.split()[index] for words, index in zip(classes, (a, b, c), strict=True))
            ),
        )
        for a, b, c in itertools.product(range(4), repeat=3)
    ]


def build_clips(pairs):
    return [Clip(f"c{index}", "", *pair, "") for index, pair in enumerate(pairs)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("lang", LANGUAGES)
def test_new_pairs_are_correct_and_cover_most_of_the_grammar(lang, seed):
    all_pairs = build_all_pairs(lang)
    train = random.Random(seed).sample(all_pairs, 32)
    generated = [pair for pair, _ in Recombiner(build_clips(train)).generate_pairs(200, seed)]
    assert len(generated) == len(set(generated)) and set(generated) <= set(all_pairs) - set(train)
    assert len(generated) >= 24


def test_a_repeated_gloss_or_word_is_not_linked():
    pairs = [*build_all_pairs("en"), GlossTextPair("G10 G10 G00 G20", "Monday: rain, coast, coast")]
    assert [(link.position, link.gloss, link.word) for link in find_links(pairs)[-1]] == [
        (2, "G00", "Monday")
    ]


def test_the_seed_determines_the_pairs_and_the_count_is_respected():
    recombiner = Recombiner(build_clips(build_all_pairs("en")[::3]))
    first, repeated, other = (list(recombiner.generate_pairs(10, seed)) for seed in (1, 1, 2))
    assert len(first) == 10 and first == repeated != other


@pytest.mark.parametrize("pairs", [[("", "no gloss")], [("A B", "one two"), ("C", "three")]])
def test_a_corpus_with_nothing_to_swap_gives_no_pairs(pairs):
    assert not list(Recombiner(build_clips(pairs)).generate_pairs(10, 1))


def test_dev_and_test_are_not_read_and_are_filtered_out(workdir):
    data, table = workdir / "data", workdir / "new/recombined.tsv"
    run_slt("recombine", data, "--output", table.parent)
    generated = {row["gloss"] for row in read_table(table, ["gloss"])}
    held_out = {
        clip.gloss for split in ("dev", "test") for clip in read_manifest(data / f"{split}.tsv")
    }
    run_slt("pairs", data, "--recombined", table, "--keep-copies", "--output", workdir / "kept")
    assert (
        generated & held_out
        and {pair.gloss for pair in read_pairs(workdir / "kept")[0]} == generated - held_out
    )

    (data / "dev.tsv").unlink()
    (data / "test.tsv").unlink()
    run_slt("recombine", data, "--output", workdir / "again")
    assert (workdir / "again/recombined.tsv").read_bytes() == table.read_bytes()


def test_tables_are_filtered_together_and_recombination_may_add_nothing(workdir):
    data, table, kept = workdir / "data", workdir / "new/recombined.tsv", workdir / "kept"
    write_manifest(data / "train.tsv", [Clip("a", "", "SUN FOG", "sun and fog", "a.npy")])
    run_slt("recombine", data, "--output", table.parent)
    run_slt("pairs", data, "--recombined", table, "--bank", workdir / "bank", "--output", kept)
    assert read_pairs(kept)[0] == []

    for name in ("one.tsv", "two.tsv"):
        (workdir / name).write_text(f"gloss\ttext\nFOG SUN\tfog and sun\nFOG FOG\tfog {name[:3]}\n")
    tables = ["--pairs", workdir / "one.tsv", "--pairs", workdir / "two.tsv"]
    run_slt("pairs", data, *tables, "--recombined", table, "--output", kept)
    assert [pair.text for pair in read_pairs(kept)[0]] == ["fog and sun", "fog one", "fog two"]
    (row,) = read_table(kept / "rejected.tsv", ["table"])
    assert (row["table"], row["line"], row["reason"]) == ("two.tsv", "2", "duplicate")


def test_phoenix_swaps_weekdays_for_weekdays(real_data, tmp_path):
    corpus = ["--corpus", real_data / "phoenix14t", "--name", "phoenix14t", "--lang", "de"]
    run_slt("prepare", *corpus, "--feats", "gloss", "--output", tmp_path)
    substitutes = Recombiner(read_manifest(tmp_path / "train.tsv")).substitutes
    days = {"montag", "dienstag", "mittwoch", "donnerstag", "samstag", "sonntag"}
    assert set(list(substitutes["FREITAG", "freitag"])[:6]) == {(day.upper(), day) for day in days}
