"""Tells whether a sampler or an iterable knows of ranks."""

import ctypes
import mmap
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader

from lightning.fabric.utilities.describing import _checksum_of, _generators_in
from lightning.fabric.utilities.ranks import _Ranks

# The functions and properties of torch, torch_xla and Lightning that tell a rank, and the names of their variables
_QUESTIONS = frozenset((
    *("get_rank", "get_world_size", "global_rank", "local_rank", "node_rank", "world_size"),
    *("global_ordinal", "local_ordinal", "get_ordinal", "xrt_world_size", "process_index"),
))
_VARIABLES = frozenset(("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))


class _Listening(ctypes.Structure):
    _fields_ = (("has_asked", ctypes.c_bool), ("is_over", ctypes.c_bool))


@contextmanager
def _listening_for_rank(on_question: Any = None) -> Iterator[_Listening]:
    """Notes whether the code inside asks for a rank or the world's size, in this thread or a process that it forks.

    The questions are calls into several libraries, so a tracer hears them, where patches would have to change each.

    """
    heard, previous = _Listening.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Listening))), sys.gettrace()

    def on_call(frame: FrameType, *_: Any) -> None:
        if heard.is_over:
            sys.settrace(previous)
        elif _is_question(frame) and not _is_seeding(frame):
            heard.has_asked = True
            if on_question is not None:
                on_question()

    sys.settrace(on_call)
    try:
        yield heard
    finally:
        heard.is_over = True
        sys.settrace(previous)


def _is_question(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    if name == "__getitem__" and frame.f_globals.get("__name__") == "os":
        return frame.f_locals["key"] in _VARIABLES
    if name not in _QUESTIONS:
        return False
    while frame.f_code.co_name in _QUESTIONS and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_globals.get("__name__") != DataLoader.__module__  # which asks for every iterable


def _is_seeding(frame: FrameType) -> bool:
    """These functions ask for their own sake."""
    return any(each.f_code.co_name in ("manual_seed", "seed_everything") for each, _ in traceback.walk_stack(frame))


def _holds_a_rank(obj: Any, ranks: _Ranks) -> bool:
    """Whether its attributes differ between the ranks, or its length depends on them."""
    with _listening_for_rank() as heard, suppress(TypeError, NotImplementedError):
        len(obj)
    checksums, questions = zip(*ranks.gather((_checksum_of(obj), heard.has_asked), "comparison of loaders"))
    return any(questions) or len(set(checksums)) > 1


def _shares_a_generator(obj: Any, ranks: _Ranks) -> bool:
    """One can't be copied, so two ranks of one process would take batches from each other."""
    own = {(os.getpid(), id(generator)) for generator in _generators_in(obj)}
    places = ranks.gather(own, "comparison of generators")
    return len(set().union(*places)) < sum(map(len, places))
