"""The script of the text, not its language code, selects characters or words."""

import json

import pytest

from slt_fairseq.annotations.cue_processing import join_lines
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.summary import read_summary
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.sentences.monolingual import SentenceFilter
from slt_fairseq.sentences.similarity import compute_similarity
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.normalizer import TextNormalizer
from slt_fairseq.text.table import write_table
from slt_fairseq.text.unspaced_scripts import has_unspaced_script
from tests.helpers import run_slt

KHMER_WORDS = ["ថ្ងៃនេះ", "អាកាសធាតុ", "ល្អ", "ណាស់", "យើង", "ទៅ", "សួនច្បារ"]
KHMER, SEPARATED_KHMER = "".join(KHMER_WORDS), "\u200b".join(KHMER_WORDS)
SENTENCES = {
    "km": KHMER,
    "lo": "ມື້ນີ້ອາກາດດີຫຼາຍພວກເຮົາໄປສວນ",
    "my": "ဒီနေ့ရာသီဥတုအရမ်းကောင်းတယ်",
    "bo": "དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག",
    "th": "วันนี้อากาศดีมาก",
    "ja": "今日はコーヒーを飲む",
    "zh": "我用iPhone和Windows",
    "jv": "ꦲꦏꦸꦩꦔꦤ꧀ꦱꦼꦒ",
}


@pytest.mark.parametrize("lang", SENTENCES)
def test_a_perfect_translation_scores_100(lang):
    texts = [SENTENCES[lang]]
    scores = Scorer(texts).compute_scores(texts, texts)
    assert scores["bleu4"] == pytest.approx(100) and "tok:char" in scores["signatures"]["bleu4"]


@pytest.mark.parametrize(
    "text",
    ["es regnet", "βρέχει", "오늘 날씨가 좋다", "आज मौसम अच्छा है", "aku mangan sega", "12 .", ""],
)
def test_other_scripts_are_spaced(text):
    assert not has_unspaced_script([text])


@pytest.mark.parametrize("lang", ["km", "khm", "en"])
def test_the_score_command_ignores_the_language_code(tmp_path, capsys, lang):
    hyp, ref = tmp_path / "hyp.tsv", tmp_path / "ref.tsv"
    write_table(hyp, ["id", "text"], [(1, KHMER.replace("ណាស់", "")), (2, KHMER)])
    write_table(ref, ["id", "text"], [(1, KHMER), (2, KHMER)])
    run_slt("score", "--hyp", hyp, "--ref", ref, "--lang", lang, "--json")
    assert json.loads(capsys.readouterr().out)["bleu4"] == pytest.approx(92, abs=0.5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SEPARATED_KHMER, SEPARATED_KHMER),
        ("\u200bល្អ\u200b\u200bណាស់\u200b យើង\u200b3\u200b", "ល្អ\u200bណាស់ យើង\u200b3"),
        ("明天\u200b下雨 Re\u200bgen", "明天下雨 Regen"),
    ],
)
def test_a_zero_width_space_stays_only_where_it_separates_words(text, expected):
    assert clean_text(text) == clean_text(expected) == expected


def test_a_zero_width_space_is_scored_as_a_space():
    scores = Scorer([SEPARATED_KHMER]).compute_scores([KHMER], [SEPARATED_KHMER])
    assert (scores["chrf"], scores["exact_match"], scores["ref_tokens"]) == (100, 100, len(KHMER))
    by_word = Scorer([], tokenize="none").compute_scores([" ".join(KHMER_WORDS)], [SEPARATED_KHMER])
    assert (by_word["wer"], by_word["ref_tokens"]) == (0, len(KHMER_WORDS))
    assert compute_similarity(KHMER, SEPARATED_KHMER, unspaced=True).mean == 1


def test_external_text_keeps_zero_width_spaces_only_if_the_corpus_has_them():
    external_text = "\u200b".join(KHMER_WORDS[::-1])
    assert (
        TextNormalizer.from_sentences([SEPARATED_KHMER], "km").normalize(external_text)
        == external_text
    )
    normalizer = TextNormalizer.from_sentences([KHMER], "km")
    assert normalizer.normalize(external_text) == "".join(KHMER_WORDS[::-1])
    assert not normalizer.has_unknown_characters("ភ្លៀង")  # a new consonant and a new spacing vowel


def test_subtitle_lines_are_joined_without_a_space():
    assert join_lines(KHMER_WORDS) == KHMER
    assert join_lines(["明天，", "下雨", "and", "wind"]) == "明天，下雨 and wind"


@pytest.fixture
def khmer_data(tmp_path):
    splits = ["train"] * 5 + ["dev", "test"]
    rows = [
        (n, split, "A B", "\u200b".join(KHMER_WORDS[n:] + KHMER_WORDS[:n]))
        for n, split in enumerate(splits)
    ]
    write_table(tmp_path / "corpus.tsv", ["id", "split", "gloss", "text"], rows)
    options = ["--lang", "km", "--feats", "gloss", "--output", tmp_path / "data"]
    run_slt("prepare", "--corpus", tmp_path / "corpus.tsv", *options)
    return DataDirectory(tmp_path / "data")


def test_the_vocabulary_the_statistics_and_the_filters_use_characters(khmer_data):
    vocabulary = khmer_data.text_vocabulary
    assert khmer_data.read_clips("train")[0].text == SEPARATED_KHMER
    assert len(vocabulary.encode(SEPARATED_KHMER)) == 1 + len(SEPARATED_KHMER)
    assert read_summary(khmer_data.path)["unit"] == "character"
    sentence_filter, text = SentenceFilter(khmer_data), "".join(KHMER_WORDS[::-1])
    assert sentence_filter.tokenize_text(text) == text


def test_validation_scores_characters(khmer_data):
    from slt_fairseq.tasks.translation import SignTranslationConfig, SignTranslationTask

    config = SignTranslationConfig(data=str(khmer_data.path), train_subset="train")
    scorer = SignTranslationTask(config).scorer
    assert scorer.compute_bleu_from_counts(
        scorer.compute_counts([KHMER], [SEPARATED_KHMER])
    ) == pytest.approx(100)
