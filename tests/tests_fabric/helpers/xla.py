import csv
import pickle
from pathlib import Path

from lightning.fabric import Fabric
from lightning.fabric.accelerators import XLAAccelerator


def world_size():
    return XLAAccelerator.auto_device_count()


def on_every_rank(function, folder, *args, **options):
    """Launches ``function(fabric, *args)``, and returns what it gave on each rank."""
    Fabric(accelerator="tpu", devices="auto", **options).launch(_save_result, function, folder, *args)
    return [pickle.loads(Path(folder, f"result-{rank}").read_bytes()) for rank in range(world_size())]


def _save_result(fabric, function, folder, *args):
    Path(folder, f"result-{fabric.global_rank}").write_bytes(pickle.dumps(function(fabric, *args)))


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
