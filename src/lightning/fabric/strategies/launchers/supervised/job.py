"""What every rank of a launch runs, and what the main process gets back from it."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.nn import Module
from torch.utils.data import DataLoader, Dataset

from lightning.fabric.strategies.launchers.supervised.board import _RankProgress
from lightning.fabric.strategies.launchers.supervised.pickling import _dumps, _loads, _Pickled, _trial_copy
from lightning.fabric.strategies.launchers.supervised.snapshot import _apply_changes, _Change, _data_of, _Snapshot
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.rank_zero import rank_zero_warn

log = logging.getLogger(__name__)


class _Job:
    """A call, with the objects that it may change. It reaches the workers through ``fork``, and is never pickled.

    Args:
        function: What to call on every rank.
        args: Its arguments.
        kwargs: Its keyword arguments.
        stateful: The objects that should end up in the main process as the call has left them on rank 0.
        constants: Objects that those may refer to, and that stay as they are in the main process.
        loggers: The loggers that the call uses.

    """

    def __init__(
        self,
        function: Callable,
        args: tuple,
        kwargs: dict[str, Any],
        stateful: Iterable[Any],
        constants: Iterable[Any],
        loggers: Iterable[Any],
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.loggers = list(loggers)
        self.snapshot = _Snapshot({id(obj): obj for obj in stateful}.values(), [*constants, *self.loggers])
        self.result: Any = None
        self.restored = False

    def open_loggers(self) -> None:
        """Runs first, on the rank that then tells the main process where the logs are."""

    def run(self) -> None:
        self.result = move_data_to_device(self.function(*self.args, **self.kwargs), "cpu")

    def can_stop(self, ranks: Sequence[_RankProgress]) -> bool:
        """Whether the ranks can be expected to reach a point where they stop by themselves."""
        return any(progress.position for progress in ranks)

    def on_sigterm(self, error: BaseException) -> None:
        """Runs on every rank, once SIGTERM has stopped them all at the same step."""

    def termination_error(self) -> BaseException:
        """What the main process raises after :meth:`on_sigterm`."""
        return SystemExit(143)

    def extra_state(self) -> dict[str, Any]:
        """Further values for :meth:`restore_extra_state`. One that can't be sent is left out, with a warning."""
        return {}

    def restore_extra_state(self, state: dict[str, Any]) -> None:
        for obj in self.snapshot.roots:
            if isinstance(obj, Module):
                obj.cpu()  # its tensors are there already, but it may have noted its device

    def collect(self, classes: Sequence[type]) -> _Pickled:
        """Packs the result and the state, in one worker and without a collective."""
        known = [*classes, *self.snapshot.objects]
        lost = []

        def can_send(value: Any, name: str = "", refused: tuple[type, ...] = ()) -> bool:
            try:
                _trial_copy(value, known, refused)
            except Exception as error:
                log.debug(f"State stays in the worker: {error!r}")
                lost.extend([f"{name} ({error!r})"] if name else [])
                return False
            return True

        moved = self.snapshot.moved_parameters()
        changes, state_dicts = [], []
        for index, root in enumerate(self.snapshot.roots):
            found = self.snapshot.changes(index)
            # All or nothing, or a flag might claim that data is loaded which stayed behind
            if can_send(found, refused=(Dataset, DataLoader)):
                changes += found
            elif isinstance(root, Module):
                changes += [change for change in _weight_changes(root, found) if can_send(change, "new submodules")]
            elif hasattr(root, "state_dict") and (state := copy.deepcopy(root.state_dict())):
                state_dicts += [(root, state)] if can_send(state, f"the state of {type(root).__name__}") else []
        changes += [_Change(old, _data_of(new)) for old, new in moved]
        extra = {name: value for name, value in self.extra_state().items() if can_send(value, f"the {name}")}
        result = [self.result] if can_send(self.result, "the function's result") else []

        # One pickle, so that an optimizer and a module that were made in the worker still share their parameters
        indices = {id(obj): index for index, obj in enumerate(known)}
        aliases = {id(new): indices[id(old)] for old, new in moved if id(new) not in indices}
        return _dumps((changes, state_dicts, extra, result, lost), known, aliases)

    def restore(self, pickled: _Pickled, classes: Sequence[type], backend_name: str) -> None:
        """Unpacks in the main process what :meth:`collect` has packed."""
        changes, state_dicts, extra, result, lost = _loads(pickled, [*classes, *self.snapshot.objects])
        _apply_changes(changes)
        for root, state in state_dicts:
            root.load_state_dict(state)
        self.restore_extra_state(extra)
        self.restored = True
        message = f"This could not be sent from the {backend_name} workers to the main process: {'; '.join(lost)}."
        if not result:
            raise TypeError(f"{message} Return only objects that can be pickled.")
        if lost:
            rank_zero_warn(f"{message} Checkpoints that were saved during the run are complete.")
        (self.result,) = result


def _weight_changes(root: Module, changes: list[_Change]) -> list[_Change]:
    tables = {
        id(table) for module in root.modules() for table in (module._parameters, module._buffers, module._modules)
    }
    tensors = {id(tensor) for tensor in (*root.parameters(), *root.buffers())}
    return [change for change in changes if id(change.target) in tables or id(change.target) in tensors]
