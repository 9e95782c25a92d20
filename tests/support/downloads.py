"""The tests themselves never reach the hub."""

import sys

from support.commands import run

_DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
snapshot_download(sys.argv[1], allow_patterns=["config.json", "model.safetensors", "*token*", "vocab.txt"])
"""


def download(model):
    from huggingface_hub import try_to_load_from_cache

    if not all(try_to_load_from_cache(model, name) for name in ("config.json", "model.safetensors", "tokenizer.json")):
        run(sys.executable, "-c", _DOWNLOAD, model, HF_HUB_OFFLINE="0")
