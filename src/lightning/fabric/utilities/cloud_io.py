from lightning.fabric.utilities import cloud_io as upstream
from lightning.fabric.utilities.shard_folders import _also_from_shards

_load = _also_from_shards(upstream._load)
