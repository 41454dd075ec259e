"""Download SmolLM2-135M-Instruct and write it as GGUF: python smollm_to_gguf.py OUTPUT.gguf

llama_server.sh runs this in an environment of its own. conda-forge's llama.cpp has no converter.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
TYPE = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # and the chat template


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for source, stored in load_file(folder / "model.safetensors").items():
        name, weight = names.get_name(source, try_suffixes=[".weight"]), stored.astype(np.float32)
        if "q_proj" in source or "k_proj" in source:
            # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
            halves = weight.reshape(-1, 2, head // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, TYPE), raw_dtype=TYPE)


def main(output: Path) -> None:
    with TemporaryDirectory(dir=output.parent) as scratch:
        folder = Path(scratch)
        for name in FILES:
            hf_hub_download(MODEL, name, local_dir=folder)
        config = json.loads((folder / "config.json").read_bytes())
        writer = gguf.GGUFWriter(folder / output.name, "llama")
        add_shape(writer, config)
        add_tokenizer(writer, folder)
        add_weights(writer, folder, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / output.name).replace(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
