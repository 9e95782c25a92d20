"""The most that a TPU can compute in a second."""

from typing import Optional

# A chip's bfloat16 FLOP/s as Google publishes them, and the devices that it shows
_CHIPS = {
    "v2": (45e12, 2),
    "v3": (123e12, 2),
    "v4": (275e12, 1),
    "v5e": (197e12, 1),
    "v5p": (459e12, 1),
    "v6e": (918e12, 1),
    "v7": (2307e12, 2),
}
_OTHER_NAMES = {"v5litepod": "v5e", "v5lite": "v5e", "tpu7x": "v7", "v7x": "v7"}


def _peak_flops(chip: str, devices: int) -> Optional[int]:
    """For any dtype, since a chip multiplies matrices in bfloat16. ``None`` for a chip that is not in the table."""
    flops, devices_per_chip = _CHIPS.get(_OTHER_NAMES.get(chip, chip), (0, 1))
    return int(flops * devices / devices_per_chip) or None
