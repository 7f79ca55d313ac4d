"""Puts llama.cpp and SmolLM2-135M-Instruct in a folder: `install.py FOLDER`. `server.py` runs it once."""

import asyncio
import json
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import rattler
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


async def install_server(folder, cache):
    gateway, virtual = rattler.Gateway(cache_dir=cache), rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["llama.cpp * cpu*"], gateway, virtual_packages=virtual)
    await rattler.install(records, folder, cache_dir=cache, show_progress=False)


def convert(source, target):
    """Writes the model as GGUF. llama.cpp's own converter needs PyTorch, and one plain Llama model needs only this."""
    config, tokenizer = (json.loads((source / name).read_text()) for name in ("config.json", "tokenizer.json"))
    out = gguf.GGUFWriter(target, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(out)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in tensors(source / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp pairs the halves of each head differently
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def tensors(path):
    """The file holds bfloat16, which NumPy lacks. That is the upper half of a float32."""
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            halves = np.frombuffer(raw[start + first : start + last], np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    files = snapshot_download(MODEL, local_dir=folder / "model", allow_patterns=["*.json", "model.safetensors"])
    convert(Path(files), folder / "model.gguf")
    asyncio.run(install_server(folder / "llama", folder.parent / "conda"))
    os._exit(0)  # rattler's threads can panic when Python exits under them
