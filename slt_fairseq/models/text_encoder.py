"""The text encoders of vision-language pre-training: pretrained, or small and random."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from slt_fairseq.errors import SltError
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.encoder import SignEncoder
from slt_fairseq.models.layers import build_length_mask
from slt_fairseq.text.vocabulary import EOS, UNK, Vocabulary

RANDOM_ENCODER_NAME = "random"
MAX_TOKEN_COUNT = 256  # a pretrained encoder's input is truncated to this
MAX_UNKNOWN_TOKEN_RATIO = 0.25  # a tokenizer with more unknown tokens on the corpus is rejected


class TokenBatch(NamedTuple):
    ids: Tensor  # (B, L)
    lengths: Tensor  # (B,)
    text_mask: Tensor  # (B, L): False at padding and at special tokens


class TextEncoder(nn.Module):
    """Maps `TokenBatch` to (B, L, width) states."""

    width: int
    mask_id: int

    def tokenize_sentence(self, sentence: str) -> tuple[list[int], list[bool]]:
        """Return a sentence's token ids, and for each whether it is text, not a special token."""
        raise NotImplementedError

    def tokenize_batch(self, sentences: Sequence[str]) -> TokenBatch:
        device = next(self.parameters()).device
        tokenized = [self.tokenize_sentence(sentence) for sentence in sentences]
        ids, text_mask = (
            pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)
            for rows in zip(*tokenized, strict=True)
        )
        return TokenBatch(
            ids, torch.tensor([len(row) for row, _ in tokenized], device=device), text_mask
        )

    def mask_suffixes(self, tokens: TokenBatch, fractions: Tensor) -> TokenBatch:
        """Mask the end of each sentence: its (B,) `fractions` of the text tokens, rounded up."""
        text_token_count = tokens.text_mask.sum(1, keepdim=True)
        is_masked = tokens.text_mask & (
            tokens.text_mask.cumsum(1)
            > text_token_count - (fractions[:, None] * text_token_count).ceil()
        )
        return tokens._replace(ids=tokens.ids.masked_fill(is_masked, self.mask_id))

    def build_pooling_mask(self, tokens: TokenBatch) -> Tensor:
        """Return a (B, L) mask of the states that are averaged into the sentence embedding."""
        return build_length_mask(tokens.lengths, tokens.ids.size(1))

    def embed_sentences(self, tokens: TokenBatch) -> Tensor:
        """Return the (B, width) sentence embeddings."""
        pooling_mask = self.build_pooling_mask(tokens)[..., None]
        return (self(tokens) * pooling_mask).sum(1) / pooling_mask.sum(1)


class SmallTextEncoder(TextEncoder):
    """Two randomly initialised layers over the corpus's vocabulary."""

    width, mask_id = 128, UNK  # the vocabulary has byte fallback, so UNK is unused

    def __init__(self, vocabulary: Vocabulary, dropout: float) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        cfg = EncoderConfig(
            embed_dim=self.width,
            ffn_embed_dim=2 * self.width,
            attention_heads=4,
            encoder_layers=2,
            dropout=dropout,
        )
        self.network = SignEncoder(cfg, {"kind": "text", "symbols": len(vocabulary)})

    def tokenize_sentence(self, sentence: str) -> tuple[list[int], list[bool]]:
        ids = self.vocabulary.encode(sentence)
        return [*ids, EOS], [True] * len(ids) + [False]

    def forward(self, tokens: TokenBatch) -> Tensor:
        return self.network(tokens.ids, tokens.lengths).states


class PretrainedTextEncoder(TextEncoder):
    """The encoder of a `transformers` model. Its input embeddings are frozen."""

    def __init__(self, name: str, tokenizer: Any, omitted_id: int | None, freeze: bool) -> None:
        """`omitted_id` is a language tag to remove from the tokenizer's output."""
        super().__init__()
        with _wrap_transformers_errors(name) as transformers:
            model = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32
            )
        self.network = model.get_encoder() if model.config.is_encoder_decoder else model
        self.network.pooler = None  # BERT's; data parallelism needs a gradient for every weight
        self.network.requires_grad_(not freeze)
        self.network.get_input_embeddings().requires_grad_(False)
        self.tokenizer, self.width = tokenizer, model.config.hidden_size
        max_positions = getattr(model.config, "max_position_embeddings", -1)  # -1 is no limit
        self.max_length = max_positions if 0 < max_positions < MAX_TOKEN_COUNT else MAX_TOKEN_COUNT
        self.mask_id = tokenizer.mask_token_id or tokenizer.unk_token_id or 0
        self.omitted_id = omitted_id
        special_ids = {
            tokenizer.convert_ids_to_tokens(token_id): token_id
            for token_id in self.tokenize_sentence("")[0]
        }
        self.language_tag_id = special_ids.get(
            getattr(tokenizer, "src_lang", None)
        )  # the language tag's id

    def tokenize_sentence(self, sentence: str) -> tuple[list[int], list[bool]]:
        encoding = self.tokenizer(
            sentence,
            truncation=True,
            max_length=self.max_length,
            return_special_tokens_mask=True,
        )
        tokens = zip(encoding["input_ids"], encoding["special_tokens_mask"], strict=True)
        kept_tokens = [
            (token_id, not is_special)
            for token_id, is_special in tokens
            if token_id != self.omitted_id
        ]
        return [token_id for token_id, _ in kept_tokens], [is_text for _, is_text in kept_tokens]

    def build_pooling_mask(self, tokens: TokenBatch) -> Tensor:
        return (
            tokens.ids == self.language_tag_id
            if self.language_tag_id
            else super().build_pooling_mask(tokens)
        )

    def forward(self, tokens: TokenBatch) -> Tensor:
        length_mask = build_length_mask(tokens.lengths, tokens.ids.size(1))
        return self.network(
            input_ids=tokens.ids, attention_mask=length_mask.long()
        ).last_hidden_state


def load_tokenizer(name: str, lang: str, sentences: Sequence[str]) -> Any:
    """Load no weights. Raise if the model or tokenizer cannot encode `sentences`."""
    with _wrap_transformers_errors(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, config=config, trust_remote_code=False
        )
        rows = tokenizer(list(sentences), add_special_tokens=False)["input_ids"]
    unknown_count = sum(row.count(tokenizer.unk_token_id) for row in rows)
    if unknown_count >= MAX_UNKNOWN_TOKEN_RATIO * sum(map(len, rows)):
        raise SltError(
            f"--text-encoder {name} cannot tokenize the training sentences: its tokenizer's "
            f"files are missing, or it is not for --lang {lang}"
        )
    if config.sub_configs or not hasattr(config, "vocab_size"):
        raise SltError(
            f"--text-encoder {name} is a {config.model_type} model, which is not for text alone; "
            "choose one such as mBART, BERT or T5"
        )
    if max(chain(*rows)) >= config.vocab_size:
        raise SltError(
            f"--text-encoder {name} holds a model of {config.vocab_size:,} tokens and a larger "
            "tokenizer; save the model's own tokenizer there"
        )
    return tokenizer


@contextmanager
def _wrap_transformers_errors(name: str) -> Iterator[Any]:
    """Yield the `transformers` module, and convert the block's exceptions to `SltError`."""
    if missing := " ".join(filterfalse(find_spec, ("transformers", "langcodes"))):
        raise SltError(
            f"--text-encoder {name} needs {missing}: pip install {missing}, "
            f"or give --text-encoder {RANDOM_ENCODER_NAME}"
        )
    import transformers

    try:
        yield transformers
    except Exception as error:  # each file format, and each HTTP client, has errors of its own
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise SltError(
            f"cannot load --text-encoder {name} ({cause}); give a name on the Hugging Face hub, "
            f"a directory that holds a model and its tokenizer, or {RANDOM_ENCODER_NAME}"
        ) from None
