"""Reads and sets the state of a random generator of ``torch``, ``numpy`` or ``random``."""

import random
from typing import Any

import numpy as np
import torch

_GENERATORS = (torch._C.Generator, np.random.RandomState, np.random.Generator, random.Random)


def _is_generator(cls: type) -> bool:
    return issubclass(cls, _GENERATORS) and not issubclass(cls, random.SystemRandom)


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
