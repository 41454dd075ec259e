import pytest

from slt_fairseq.models.language_tags import find_language_tag, select_language_tag
from slt_fairseq.models.text_encoder import PretrainedTextEncoder, load_tokenizer

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("lang", "mbart_tag", "nllb_tag"),
    [
        ("de", "de_DE", "deu_Latn"),
        ("deu", "de_DE", "deu_Latn"),
        ("ger", "de_DE", "deu_Latn"),
        ("es-AR", "es_XX", "spa_Latn"),
        ("EN_us", "en_XX", "eng_Latn"),
        ("zh", "zh_CN", "zho_Hans"),
        ("cmn", "zh_CN", "zho_Hans"),
        ("zh-TW", "zh_CN", "zho_Hant"),
        ("ar", "ar_AR", "arb_Arab"),
        ("lv", "lv_LV", "lvs_Latn"),
        ("el", None, "ell_Grek"),
        ("fa", None, "pes_Arab"),
        ("no", None, "nob_Latn"),
        ("tl", None, "tgl_Latn"),
        ("xx", None, None),
        ("not a code", None, None),
    ],
)
def test_codes_map_to_the_published_tags(lang, mbart_tag, nllb_tag):
    from transformers.models.mbart import tokenization_mbart
    from transformers.models.nllb import tokenization_nllb

    assert find_language_tag(lang, tokenization_mbart.FAIRSEQ_LANGUAGE_CODES) == mbart_tag
    assert find_language_tag(lang, tokenization_nllb.FAIRSEQ_LANGUAGE_CODES) == nllb_tag


def build_encoder(directory, family, lang):
    """Save a tiny model with random weights, and load it for `lang`."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a"]
    if family == "mbart":
        tokenizer = transformers.MBartTokenizer([(piece, -1.0) for piece in pieces])
        config_class = transformers.MBartConfig
    else:
        tokenizer = transformers.NllbTokenizer(
            {piece: index for index, piece in enumerate(pieces)}, merges=[]
        )
        config_class = transformers.M2M100Config
    sizes = {"layers": 1, "ffn_dim": 8, "attention_heads": 1}
    options = {
        f"{part}_{key}": index for part in ("encoder", "decoder") for key, index in sizes.items()
    }
    config = config_class(vocab_size=len(tokenizer), d_model=8, **options)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    tokenizer = load_tokenizer(str(directory), lang, ["a"])
    return PretrainedTextEncoder(
        str(directory), tokenizer, select_language_tag(tokenizer, lang), True
    )


@pytest.mark.parametrize(
    ("family", "lang", "expected", "pooled"),
    [
        ("mbart", "deu", "▁ a </s> de_DE", "de_DE"),
        ("nllb", "el", "ell_Grek ▁ a </s>", "ell_Grek"),
        ("mbart", "el", "▁ a </s>", "▁ a </s>"),
        ("nllb", "xx", "▁ a </s>", "▁ a </s>"),
    ],
)
def test_a_sentence_has_its_own_language_s_tag_or_none(
    tmp_path, caplog, family, lang, expected, pooled
):
    encoder = build_encoder(tmp_path, family, lang)
    pieces, decode = encoder.tokenize_batch(["a"]), encoder.tokenizer.convert_ids_to_tokens
    assert decode(pieces.ids[0]) == expected.split()
    assert decode(pieces.ids[encoder.build_pooling_mask(pieces)]) == pooled.split()
    assert (f"no language tag for --lang {lang}" in caplog.text) == ("_" not in expected)
