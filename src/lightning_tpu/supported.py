"""The versions that we support. ``python -m lightning_tpu.supported`` prints them as a workflow's matrix."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from lightning_tpu.backend import TORCHTPU, XLA

OLDEST_LIGHTNING, NEWEST_LIGHTNING = "2.5.6", "2.6.6"


class Setup(NamedTuple):
    """Packages that ``pins`` doesn't name are the newest that we allow."""

    name: str
    backend: str
    python: str
    pins: Mapping[str, str]


SETUPS = (
    Setup("Kaggle", XLA, "3.12", {"torch": "2.8.0", "torch-xla": "2.8.0"}),
    Setup("Colab", XLA, "3.13", {"torch": "2.9.0", "torch-xla": "2.9.0", "libtpu": "0.0.21.1"}),
    Setup("oldest Lightning", XLA, "3.10", dict.fromkeys(("lightning", "pytorch-lightning"), OLDEST_LIGHTNING)),
    Setup("newest torch", TORCHTPU, "3.14", {"torch": "2.15.0"}),
)


def matrix() -> list[dict[str, str]]:
    """With the Makefile's ``PIN``, which leaves out libtpu: the emulator runs without it."""
    return [
        {
            "name": setup.name,
            "backend": setup.backend,
            "python": setup.python,
            "pin": " ".join(f"{name}=={version}" for name, version in setup.pins.items() if name != "libtpu"),
        }
        for setup in SETUPS
    ]


if __name__ == "__main__":
    print(json.dumps(matrix()))
