import json
import random
from dataclasses import replace
from itertools import product

import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.sentences.monolingual import count_sentences, read_sentences
from slt_fairseq.text.limits import MAX_LINE_LENGTH
from slt_fairseq.text.normalizer import TextNormalizer

GERMAN = TextNormalizer.from_sentences(["abcdefghijklm nopqrstuvwxyz äöüß"], "de")
ENGLISH = TextNormalizer.from_sentences(
    ["The quick brown fox, it's said, jumps over a well-fed lazy dog."], "en"
)
SPANISH = TextNormalizer.from_sentences(["¿qué tal? hoy, 5 de mayo, llueve."], "es")
GREEK = TextNormalizer.from_sentences(["το γραφείο 12 της οδός"], "el")
CHINESE = TextNormalizer.from_sentences(["他说：“你好，今天3度！”", "是吗？好。"], "zh-CN")
TOKENISED = TextNormalizer.from_sentences(["es regnet , sagt er ."], "de")


@pytest.mark.parametrize(
    ("normalizer", "text", "expected"),
    [
        (GERMAN, "„Geht’s?“ – Nord-Ost\xadwind (mäßig)…", "gehts nord ostwind mäßig"),
        (GERMAN, "Am 3. Mai, der 1. Juni", "am dritten mai der erste juni"),
        (
            GERMAN,
            "Montag, 21.März, in der 2. Woche",
            "montag einundzwanzigsten märz in der zweiten woche",
        ),
        (GERMAN, "Es werden 3. Dann 1 Woche 1 °C.", "es werden drei dann eine woche ein grad"),
        (GERMAN, "−2,05 bis +4°", "minus zwei komma null fünf bis plus vier grad"),
        (GERMAN, "-5--2, 10–20%", "minus fünf bis minus zwei zehn bis zwanzig prozent"),
        (GERMAN, "1.500 oder 10\u202f000", "eintausendfünfhundert oder zehntausend"),
        (GERMAN, "1904 ein 5-Tage-Hoch", "neunzehnhundertvier ein fünf tage hoch"),
        (ENGLISH, "It’s the 2nd, -1.5°C!", "It's the second, minus one point five degrees"),
        (SPANISH, "¿Qué tal? ¡Hoy, «12» de Mayo!", "¿qué tal? hoy, 12 de mayo"),
        (GREEK, "Το γραφείο 405, της ΟΔΌΣ;", "το γραφείο 405 της οδός"),
        (CHINESE, '她说: "明天 １２ 度, 对吗?"', "她说：“明天12度，对吗？”"),
        (CHINESE, "苹果、梨.", "苹果，梨。"),
        (TOKENISED, "Er sagt, es regnet.", "er sagt , es regnet ."),
    ],
)
def test_normalization(normalizer, text, expected):
    assert normalizer.normalize(text) == expected == normalizer.normalize(expected)
    assert not normalizer.has_unknown_characters(expected)


@pytest.mark.parametrize(
    ("normalizer", "text"),
    [
        *product(
            [GERMAN], ["A7", "14:30", "3.5.2020", "2020-05-03", "007", "9" * 5000, "5 €", "é"]
        ),
        *product([GREEK], ["το 1,2", "το -1", "το 1-2", "το 12%"]),
        (CHINESE, "今天-3度"),
        (TextNormalizer.from_sentences(["ሰላም"], "am"), "1234"),
        (TextNormalizer.from_sentences(["a"], "xx"), "a 1"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_text_without_an_unambiguous_normal_form_has_unknown_characters(normalizer, text):
    assert normalizer.has_unknown_characters(normalizer.normalize(text))


def test_an_outlier_does_not_set_a_convention():
    normalizer = TextNormalizer.from_sentences(
        [*("a" * index for index in range(1, 200)), "A b."], "en"
    )
    assert (normalizer.normalize("B, a."), normalizer.normalize("A b.")) == ("b a", "A b.")
    normalizer = TextNormalizer.from_sentences(
        [*("好" * index + "，好。" for index in range(1, 20)), "好,1.5"], "zh"
    )
    assert normalizer.normalize("你,好.") == "你，好。"


@pytest.mark.parametrize("seed", range(30))
def test_training_sentences_are_unchanged(seed):
    rng = random.Random(seed)
    alphabet = rng.sample("aäßİΣςB1１好.,，。-–'’\"“”%°_", 8) + [" "] * 2
    train = [" ".join("".join(rng.choices(alphabet, k=12)).split()) for _ in range(40)]
    normalizer = TextNormalizer.from_sentences(train, rng.choice(["de", "el", "zh"]))
    assert list(map(normalizer.normalize, train)) == train


@pytest.mark.parametrize("name", ["phoenix14t", "gsl"])
def test_the_rules_alone_leave_a_real_corpus_unchanged(real_data, tmp_path, name):
    options = ["--corpus", real_data / name, "--feats", "gloss", "--output", tmp_path]
    assert main(["prepare", "--name", name, *map(str, options)]) == 0
    data = DataDirectory(tmp_path)
    train, dev = ([clip.text for clip in data.read_clips(split)] for split in ("train", "dev"))
    normalizer = replace(TextNormalizer.from_sentences(train, data.lang), sentences=frozenset())
    assert list(map(normalizer.normalize, train + dev)) == train + dev
    assert [normalizer.normalize(f"{text[0].upper()}{text[1:]}.") for text in dev] == dev


def build_phrases(*slots):
    return [" ".join(words) for words in product(*(slot.split("|") for slot in slots))]


WEATHER = build_phrases(
    "heute|morgen|am abend|in der nacht",
    "gibt es|kommt|bleibt",
    "im norden|im süden|an der see|in den bergen",
    "regen|schnee|viel wind|nebel|frost",
)
OUT_OF_DOMAIN = build_phrases(
    "der bäcker|die lehrerin|ein kind|der verein",
    "kauft|sucht|malt",
    "heute|in der stadt|am abend|im laden",
    "brot|viel papier|den ball|ein buch|es",
)
random.Random(0).shuffle(WEATHER)
TRAIN = [*WEATHER[:58], "zwei grad", "zwölf grad plus"]


def prepare_corpus(directory, lang, **splits):
    rows = [
        f"{split}{index}\t{split}\tA\t{text}\n"
        for split in splits
        for index, text in enumerate(splits[split])
    ]
    (directory / "corpus.tsv").write_text("id\tsplit\tgloss\ttext\n" + "".join(rows), "utf-8")
    options = ["--corpus", directory / "corpus.tsv", "--lang", lang, "--output", directory / "data"]
    assert main(["prepare", "--feats", "gloss", *map(str, options)]) == 0
    return directory / "data"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    dev, test = ["heute zwei grad", "zwei grad"], ["morgen 12 grad", "frost A7"]
    return prepare_corpus(tmp_path_factory.mktemp("corpus"), "de", train=TRAIN, dev=dev, test=test)


@pytest.fixture
def run_select(data, tmp_path):
    def run_command(content, *options, data=data, source=tmp_path / "text.txt"):
        source.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        options = [data, "--monolingual", source, "--output", tmp_path / "out", *options]
        return main(["select", *map(str, options)])

    return run_command


def read_kept_sentences(tmp_path):
    return list(read_sentences(tmp_path / "out"))


def test_each_line_is_kept_or_counted(run_select, tmp_path, capsys):
    dropped = {
        "empty": ["", " … "],
        "held_out": ["Heute 2 Grad!", "morgen zwölf Grad", "Morgen: 12 Grad", "Frost, A7"],
        "in_train": ["2 °C"],
        "too_short": ["Regen."],
        "too_long": ["regen " * 11],
        "foreign": ["heute viel regen im café"],
        "oov": ["heute rote rosen"],
        "duplicate": ["Morgen, zwei Grad"],
        "surplus": [],
    }
    lines = [line for lines in dropped.values() for line in lines]
    assert run_select([*lines, "Morgen 2°C.", "heute viel sonne im norden"]) == 0
    assert sorted(read_kept_sentences(tmp_path)) == [
        "heute viel sonne im norden",
        "morgen zwei grad",
    ]
    assert count_sentences(tmp_path / "out") == 2
    assert json.loads((tmp_path / "out/sentences.json").read_text()) == {
        "format": "slt_fairseq.sentences",
        "version": 1,
        "read": 14,
        "kept": 2,
        "dropped": {reason: len(lines) for reason, lines in dropped.items()},
    }
    assert "kept 2 of 14 sentences; dropped 2 empty, 4 held_out," in capsys.readouterr().out
    assert len(list((tmp_path / "out").glob("[!.]*"))) == 2


def test_limits_can_be_set(run_select, tmp_path):
    lines = ["regen", "rote rosen", "heute viel regen"]
    assert run_select(lines, "--min-words", 1, "--max-words", 2, "--max-oov", 1) == 0
    assert sorted(read_kept_sentences(tmp_path)) == lines[:2]


def test_an_unspaced_language_counts_characters(run_select, tmp_path):
    data = prepare_corpus(
        tmp_path, "zh", train=["今天下雨。", "明天很冷，对吗？"], dev=["很冷"], test=["对"]
    )
    assert run_select(["明天 下雪.", "下雨。", "我们吃饭。", "很冷!"], data=data) == 0
    assert read_kept_sentences(tmp_path) == ["明天下雪。"]


def test_in_domain_sentences_are_selected_in_any_input_order(run_select, tmp_path):
    lines, results = WEATHER[58:148] + OUT_OF_DOMAIN, []
    for seed in range(2):
        random.Random(seed).shuffle(lines)
        assert run_select(lines, "--amount", 1.5, "--max-oov", 1, "--max-words", 12) == 0
        results.append(read_kept_sentences(tmp_path))
    assert results[0] == results[1] and set(results[0]) == set(WEATHER[58:148])


def test_word_order_counts_in_the_domain(run_select, tmp_path):
    reversed_sentences = [" ".join(reversed(text.split())) for text in WEATHER[58:]]
    assert run_select(WEATHER[58:] + reversed_sentences, "--amount", 2) == 0
    assert len(read_kept_sentences(tmp_path)) == 120 and set(read_kept_sentences(tmp_path)) <= set(
        WEATHER
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffviel regen\r\nwind im süden\r\n",
        "viel regen\rwind im su\u0308den",
        "1\tViel Regen.\n2\tWind\xa0im Süden.\t\n",
    ],
)
def test_byte_order_marks_line_endings_and_line_numbers(run_select, tmp_path, content):
    assert run_select(content.encode()) == 0
    assert sorted(read_kept_sentences(tmp_path)) == ["viel regen", "wind im süden"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("viel regen\nim süden".encode("latin-1"), [], "text.txt, line 2: not UTF-8"),
        (["viel regen", "a" * (MAX_LINE_LENGTH + 1)], [], "line 2: over 100,000 characters"),
        (["id\ttext"], [], "line 1: several columns"),
        ([], [], "it is empty"),
        (["regen", "rote rosen"], [], "1 shorter than --min-words; 1 with more unknown words"),
        (["viel regen"], ["--min-words", 50], "raise --max-words"),
    ],
    ids=range(6),
)
def test_an_error_preserves_the_earlier_result(
    run_select, tmp_path, capsys, content, options, cause
):
    assert run_select(["viel schnee"]) == 0
    assert run_select(content, *options) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and read_kept_sentences(tmp_path) == ["viel schnee"]


def test_the_input_is_never_replaced(run_select, tmp_path):
    source = tmp_path / "out/sentences.txt"
    source.parent.mkdir()
    assert run_select(["Viel Regen."], source=source) == 1
    assert source.read_text() == "Viel Regen."


def test_a_missing_or_truncated_result_is_rejected(run_select, tmp_path):
    with pytest.raises(SltError, match="slt select makes one"):
        read_kept_sentences(tmp_path)
    assert run_select(["viel regen", "viel schnee"]) == 0
    (tmp_path / "out/sentences.txt").write_text("viel regen\n")
    with pytest.raises(SltError, match="1 lines, not 2"):
        read_kept_sentences(tmp_path)


def test_one_outlier_digit_does_not_disable_number_spelling():
    sentences = [f"{'sehr ' * index}warm bei fünfundzwanzig grad" for index in range(200)]
    normalizer = TextNormalizer.from_sentences([*sentences, "stau auf der a7"], "de")
    assert normalizer.normalize("Warm bei 25 Grad.") == "warm bei fünfundzwanzig grad"
