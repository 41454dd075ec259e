"""The leak check on text, directly and through each command that uses it."""

import json
import unicodedata
from contextlib import chdir
from pathlib import Path

import pytest

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences import pairs
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_slt

TRAIN = [
    "morgen schneit es im norden",
    "am süden zieht es nicht vorbei",
    "heute regnet es kräftig und ein gewitter kommt",
    *(f"ihnen einen schönen abend {end}" for end in ("noch", "heute", "wünschen wir")),
]
SENTENCE = "morgen regnet es im süden kräftig"
LONG_SENTENCE = "ja am freitag zieht ein gewitter über nord west deutschland"
HELD_OUT = [SENTENCE, LONG_SENTENCE, "guten abend", "ihnen einen schönen abend", TRAIN[0]]
DETECTOR = LeakDetector(TRAIN, HELD_OUT, "de")
ANNOTATION_TEMPLATES = [
    "1. {}",
    "Anna: {}",
    "{} [Musik]",
    "00:01:02 {}",
    "<i>{}</i>",
    "Äh, also {}",
    "– {}!",
]


@pytest.mark.parametrize("template", ANNOTATION_TEMPLATES)
@pytest.mark.parametrize("sentence", HELD_OUT[:-1])
def test_a_sentence_is_found_despite_annotations(template, sentence):
    assert sentence in DETECTOR.find_leaks(template.format(sentence.capitalize()))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"Heute schneit es. {SENTENCE}.Es zieht", SENTENCE),
        ("Morgen regnet es im Sueden kraeftig", SENTENCE),
        ("ANNA MORGEN REGNET ES IM SUDEN KRAFTIG", SENTENCE),
        (unicodedata.normalize("NFD", f"1) {SENTENCE}"), SENTENCE),
        ("Anna: morgen reg\xadnet es im sü\u200bden kräftig", SENTENCE),
        ("morgen äh regnet es ja im süden halt kräftig", SENTENCE),
        ("morgen regnet es, sagen Experten, im süden kräftig", SENTENCE),
        ("2. morgen regnet es [lacht] im süden kräftig", SENTENCE),
        ("Anna: am Freitag zieht ein Gewitter über Nordwestdeutschland", LONG_SENTENCE),
        ("am freitag zieht heute ein gewitter über nord west deutschland", LONG_SENTENCE),
        ("am freitag zieht gewitter über nord west deutschland", LONG_SENTENCE),
        ("guten abend anna", "guten abend"),
    ],
)
def test_near_copies_are_found(line, expected):
    assert DETECTOR.find_leaks(line) == {expected}


@pytest.mark.parametrize(
    ("sentence", "line", "is_leak"),
    [
        ("john loves mary", "John loves Mary. Mother buys a house.", True),
        ("john loves mary", "a) John loves Mary", True),
        ("明天会下雨", "明天会下雨。今天天气很好。", True),
        ("john loves mary", "I know that John loves Mary very much.", False),
        ("good evening", "Good evening. Mother buys a house.", False),
        ("see you soon", "Mother buys a house. See you soon.", False),
    ],
)
def test_a_three_word_sentence_is_found_between_punctuation(sentence, line, is_leak):
    train = [f"see you soon {name}" for name in ("mother", "john", "mary")]
    assert bool(LeakDetector(train, [sentence], "en").find_leaks(line)) == is_leak


@pytest.mark.parametrize(
    "line",
    [
        "morgen regnet es im norden kräftig",
        "morgen regnet es nicht im süden kräftig",
        "übermorgen regnet es im süden kräftig",
        "morgen regnet es im süden",
        "am montag zieht ein gewitter über nord west deutschland",
        "Guten Abend. Heute schneit es.",  # a short stock phrase
        "wir wünschen ihnen einen schönen abend",  # a stock phrase of train
        f"Anna: {TRAIN[0]}",
        "",
    ],
)
def test_other_lines_pass(line):
    assert DETECTOR.find_leaks(line) == set()


def test_a_training_sentence_is_no_leak_even_if_it_contains_one():
    detector = LeakDetector([f"heute und {SENTENCE}"], [SENTENCE], "de")
    assert detector.find_leaks(f"Heute und {SENTENCE}.") == set()
    assert detector.find_leaks(f"Heute oder {SENTENCE}.") == {SENTENCE}


@pytest.mark.parametrize(
    ("lang", "train", "sentence", "filler", "stock_phrase"),
    [
        ("zh", "今天北方会下雪", "明天南方会下雨", "那个", "你好"),
        ("ja", "今日は北で雪が降ります", "明日は南で雨が降ります", "えーと", "はい"),
        ("th", "วันนี้หิมะจะตกทางเหนือ", "พรุ่งนี้ฝนจะตกทางใต้", "เอ่อ", "สวัสดี"),
        ("km", "ថ្ងៃនេះមានព្រិលនៅខាងជើង", "ថ្ងៃស្អែកនឹងមានភ្លៀងនៅភាគខាងត្បូង", "អឺ", "សួស្តី"),
        ("bo", "དེ་རིང་བྱང་ལ་གངས་འབབ།", "སང་ཉིན་ལྷོ་ལ་ཆར་པ་འབབ།", "་ཨ་", "ལགས་སོ།"),
    ],
)
def test_scripts_without_spaces(lang, train, sentence, filler, stock_phrase):
    detector = LeakDetector([train], [sentence, stock_phrase], lang)
    index = {"zh": 2, "ja": 3, "th": 8, "km": 9, "bo": 6}[lang]  # the end of the first word
    for line in (
        f"1.{sentence}",
        train + sentence + train,
        "\u200b".join(train + sentence),
        sentence[:index] + filler + sentence[index:],
    ):
        assert detector.find_leaks(line) == {sentence}
    assert detector.find_leaks(stock_phrase + train) == set()
    assert detector.find_leaks(sentence[:index] + train[index:]) == set()


CORPUS = [
    ("1", "train", "TOMORROW NORTH RAIN", "tomorrow it will rain in the north"),
    ("2", "train", "TODAY SOUTH SUN", "well today the sun will shine in the south"),
    ("3", "train", "TODAY WEST SNOW", "today it will snow in the west and in one town"),
    ("4", "dev", "TODAY NORTH SNOW", "today it will snow in the north"),
    ("5", "test", "TOMORROW SOUTH RAIN", "tomorrow it will rain in the south"),
]
NEAR_COPIES = [
    "Tomorrow it will rain in the south.",
    "1. Tomorrow it will rain in the south.",
    "Anna: Tomorrow it will rain in the south.",
    "Tomorrow it will, you know, rain in the south.",
    "Today it will snow in the north. Tomorrow it will rain in the south.",
]
NEW_SENTENCE = "tomorrow it will rain in the west"


@pytest.fixture
def source_files(tmp_path):
    lines = [*NEAR_COPIES, NEW_SENTENCE]
    with chdir(tmp_path):
        write_table(Path("corpus.tsv"), ["id", "split", "gloss", "text"], CORPUS)
        write_table(
            Path("pairs.tsv"), ["gloss", "text"], [("RAIN TOMORROW", text) for text in lines]
        )
        write_table(Path("paraphrases.tsv"), ["id", "text"], [("1", text) for text in lines])
        Path("mono.txt").write_text("\n".join(lines))
        run_slt("prepare", "--corpus=corpus.tsv", "--lang=en", "--feats=gloss", "--output=data")
        yield


@pytest.mark.parametrize(
    ("command", "source", "summary_name"),
    [
        ("select", "--monolingual=mono.txt", "sentences.json"),
        ("pairs", "--pairs=pairs.tsv", "pairs.json"),
        ("paraphrases", "--paraphrases=paraphrases.tsv", "paraphrases.json"),
    ],
)
def test_each_source_drops_and_counts_near_copies(source_files, command, source, summary_name):
    run_slt(command, "data", source, "--output=out")
    summary = json.loads(Path("out", summary_name).read_text())
    assert (summary["kept"], summary["dropped"]["held_out"]) == (1, len(NEAR_COPIES))


def count_leaked_clips(directory):
    run_slt("audit", "data", "--synthetic", directory, "--output=audit")
    statistics = json.loads(Path("audit/audit.json").read_text())["pools"]["synthetic"]["text"]
    return [statistics[split]["per_held_out"]["leaked"] for split in ("dev", "test")]


def test_recombined_pairs_are_dropped_only_on_exact_matches(source_files):
    run_slt("pairs", "data", "--recombined=pairs.tsv", "--output=out")
    rejected = read_table(Path("out/rejected.tsv"), ["line", "reason"])
    assert [(row["line"], row["reason"]) for row in rejected] == [("2", "held_out")]
    assert count_leaked_clips("out") == [0, 0]
    Path("out", pairs.FROM_TRAIN_FILE).unlink()  # the same pool, but from an outside source
    assert count_leaked_clips("out") == [1, 1]


def test_annotated_phoenix_sentences_are_found_and_few_pool_lines_are_dropped(real_data, tmp_path):
    source = real_data / "phoenix14t"
    run_slt(
        "prepare", "--name=phoenix14t", "--corpus", source, "--feats=gloss", "--output", tmp_path
    )
    data = DataDirectory(tmp_path)
    detector = LeakDetector.from_data(data)
    sentences = {clip.text for clip in data.read_clips("test")} - {
        clip.text for clip in data.read_clips("train")
    }
    for template in ANNOTATION_TEMPLATES:
        assert [
            sentence for sentence in sentences if not detector.find_leaks(template.format(sentence))
        ] == []
    monolingual = (source / "monolingual.txt").read_text().splitlines()
    paraphrases = [row["text"] for row in read_table(source / "paraphrases.tsv", ["text"])]
    for lines in (monolingual, paraphrases):
        leak_count = sum(
            bool(detector.find_leaks(text, detector.style.normalize(text))) for text in lines
        )
        assert 0 < leak_count < 0.02 * len(lines)
