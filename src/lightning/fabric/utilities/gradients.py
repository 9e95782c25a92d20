"""When gradients are averaged over the ranks, and which. A runtime supplies the all-reduce."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Optional

import torch

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _host
from lightning.fabric.utilities.replicas import _Owners, _replicated_weights


class _Backward(threading.local):
    # Whether a backward leaves the gradients as they are on this rank
    accumulates = False


_backward = _Backward()


def _accumulating_gradients(enabled: bool = True) -> AbstractContextManager:
    return _overriding(_backward, accumulates=enabled)


def _has_changed(weight: Any) -> bool:
    return weight.grad is not None and getattr(weight.grad, "_averaged_version", None) != weight.grad._version


def _note_averaged(weights: Iterable[Any]) -> None:
    for weight in weights:
        if weight.grad is not None:
            weight.grad._averaged_version = weight.grad._version


@contextmanager
def _on_averaged_gradients(optimizer: Any, average: Callable[[_Owners], None]) -> Iterator[None]:
    """For a change that is the same on all ranks, such as clipping."""
    average({"the optimizer": optimizer})
    yield
    _note_averaged(_replicated_weights({"": optimizer}))


@functools.cache
def _steers_by_loss(optimizer_class: Any) -> bool:
    """Whether it can't step without a closure, as LBFGS can't. It then decides by the loss what to do next."""
    closure = inspect.signature(optimizer_class.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def _when_backward_ends(callback: Callable[[], None]) -> None:
    """Call this during a backward. One that is nested in another, as in reentrant checkpointing, doesn't count."""

    def on_end() -> None:
        if (outer := torch._C._current_autograd_node()) is None:
            callback()
            return
        for node, _ in outer.next_functions:
            if node is not None:
                node.register_prehook(lambda _: _when_backward_ends(callback))

    torch.autograd.Variable._execution_engine.queue_callback(on_end)


def _agree_on_gradients(names: dict[Any, str], changed: list[Any], gather: Callable) -> Optional[list[Any]]:
    """The weights whose gradient has changed on any rank, or ``None`` if the ranks share no memory."""
    own, layout = set(changed), tuple(names.values())
    # The ranks of a host are forks of one process, so they hash strings alike
    message = (hash(layout), bytes(weight in own for weight in names))
    if (ranks := _host.exchange(message, "average of gradients")) is None:
        return None
    layouts, masks = zip(*ranks)
    if len(set(layouts)) > 1:
        raise _different_weights_error(gather(layout, "comparison of parameters"))
    return [weight for weight, flags in zip(names, zip(*masks)) if any(flags)]


def _different_weights_error(ranks: Sequence[Sequence[str]]) -> RuntimeError:
    """Takes the names of each rank's weights."""
    common = set(ranks[0]).intersection(*ranks)
    odd = next((name for names in ranks for name in names if name not in common), ranks[0][0])
    holders = [rank for rank, names in enumerate(ranks) if odd in names]
    return RuntimeError(
        f"The ranks are about to average different gradients: ranks {holders} have the {odd} where others don't. Every"
        " rank must have the same parameters, and make the same calls to `backward` and `step`. In Fabric, set up"
        " layers that only some ranks use as parts of one module."
    )
