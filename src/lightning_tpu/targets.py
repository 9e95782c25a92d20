"""The TPUs that can be rented, by the names under which they are."""

import itertools
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

GIB = 2**30
_CUBE = 64  # chips, of which a large slice with three axes is built


class _Generation(NamedTuple):
    memory: int  # of one device
    cores_in_name: int  # what a chip adds to the number in a slice's name
    axes: int
    chips: tuple[int, ...]


def _doubling(first: int, last: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(first.bit_length() - 1, last.bit_length()))


_GENERATIONS = {
    "v2": _Generation(8 * GIB, 2, 2, (4, *_doubling(16, 256))),
    "v3": _Generation(16 * GIB, 2, 2, (4, *_doubling(16, 1024))),
    "v4": _Generation(32 * GIB, 2, 3, (*_doubling(4, 32), *range(_CUBE, 4096 + 1, _CUBE))),
    "v5e": _Generation(16 * GIB, 1, 2, (1, *_doubling(4, 256))),
    "v5p": _Generation(95 * GIB, 2, 3, (*_doubling(4, 32), *range(_CUBE, 6144 + 1, _CUBE))),
    "v6e": _Generation(32 * GIB, 1, 2, (1, *_doubling(4, 256))),
}


@dataclass(frozen=True)
class Target:
    """A slice. A device is what one rank gets: a core on v2 and v3, and a chip from v4 on."""

    generation: str
    chips: int

    @classmethod
    def parse(cls, name: str) -> "Target":
        match = re.fullmatch(r"(\w+)-([0-9]{1,6})", name.lower().removesuffix(" tpu").replace("v5litepod", "v5e"))
        if match is None or match[1] not in _GENERATIONS:
            raise ValueError(
                f"Unknown topology {name!r}. Name one of the generations {', '.join(_GENERATIONS)} with its size,"
                " such as v3-8, v4-32 or v5e-8."
            )
        known = {target.name: target for target in (cls(match[1], chips) for chips in _GENERATIONS[match[1]].chips)}
        if match[0] not in known:
            *smaller, largest = known
            listing = ", ".join([*smaller[:8], *(["..."] if smaller[8:] else []), largest])
            raise ValueError(f"Unknown topology {name!r}. Use one of {listing}.")
        return known[match[0]]

    @property
    def name(self) -> str:
        return f"{self.generation}-{self.chips * _GENERATIONS[self.generation].cores_in_name}"

    @property
    def accelerator_type(self) -> str:
        """Its name to torch_xla and libtpu."""
        return self.name.replace("v5e", "v5litepod")

    @property
    def memory(self) -> int:
        return _GENERATIONS[self.generation].memory

    @property
    def devices_per_chip(self) -> int:
        return 2 if self.generation in ("v2", "v3") else 1

    @property
    def device_noun(self) -> str:
        return "core" if self.devices_per_chip > 1 else "chip"

    @property
    def local_chips(self) -> int:
        """Eight chips of a v5e or v6e share a host. In a pod, a host has four."""
        return self.chips if self.chips <= 8 and self.generation in ("v5e", "v6e") else 4

    @property
    def local_size(self) -> int:
        return self.local_chips * self.devices_per_chip

    @property
    def world_size(self) -> int:
        return self.chips * self.devices_per_chip

    @property
    def mesh(self) -> str:
        """The usual arrangement of that many chips, which is the one closest to a square or a cube."""
        axes = _GENERATIONS[self.generation].axes
        unit = 4 if axes == 3 and self.chips >= _CUBE else 1
        blocks = self.chips // unit**axes
        divisors = [number for number in range(1, blocks + 1) if blocks % number == 0]
        shapes = itertools.combinations_with_replacement(divisors, axes)
        sides = [unit * side for side in min((shape for shape in shapes if math.prod(shape) == blocks), key=sum)]
        return "x".join(map(str, [2, 2, 1] if sides == [1, 2, 2] else sides))
