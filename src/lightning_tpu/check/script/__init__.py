"""What runs inside the script that is being checked. Every Python that the script starts imports this file."""

import functools
import importlib

from lightning_tpu.import_hook import after_import

_FABRIC, _TRAINER = ("launcher", "fabric"), ("trainer", "mlflow")
# For each package, our modules that adapt it, and the name under which they find it
_ADAPTERS = {
    "os": {"renames": "os"},
    "socket": {"network": "socket"},
    "torch_xla": {"lone_rank": "torch_xla", "recorder": "torch_xla"},
    "fsspec": {"remote_files": "fsspec"},
    "lightning": {**dict.fromkeys(_FABRIC, "lightning.fabric"), **dict.fromkeys(_TRAINER, "lightning.pytorch")},
    "lightning_fabric": dict.fromkeys(_FABRIC, "lightning_fabric"),
    "pytorch_lightning": dict.fromkeys(_TRAINER, "pytorch_lightning"),
}


def prepare_imports() -> None:
    for package in _ADAPTERS:
        after_import(package, _adapt)


@functools.cache
def _adapt(package: str) -> None:
    for adapter, name in _ADAPTERS[package].items():
        try:
            importlib.import_module(f"{__name__}.{adapter}").install(name)
        except (AttributeError, ImportError) as error:
            raise SystemExit(f"The check can't work on this {package}: {error}. Run `lightning-tpu doctor`.") from None
