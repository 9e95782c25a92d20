"""What every rank of a launch runs, and what the main process gets back from it."""

import gc
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, Optional

from lightning_utilities.core.inheritance import get_all_subclasses
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.hooks import RemovableHandle

from lightning.fabric.strategies.launchers.supervised import rank_data
from lightning.fabric.strategies.launchers.supervised.board import _RankProgress, _spans_hosts, _speaks_for_host
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.hand_back import _HandBack, _Packer, _unpack
from lightning.fabric.strategies.launchers.supervised.host_collectives import _exchange_on_host, _gather_on_host
from lightning.fabric.strategies.launchers.supervised.pickling import _Classes, _loads
from lightning.fabric.strategies.launchers.supervised.random_state import _continue_streams, _seed_for_devices
from lightning.fabric.strategies.launchers.supervised.snapshot import _MODULE_TABLES, _Snapshot
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.metric_states import _fed_states
from lightning.fabric.utilities.rank_shares import _ABSENT, _keep_share, _shares_of
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.seed import _collect_rng_states

_RESULT = "function's result"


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
        roots = sorted(stateful, key=lambda obj: not isinstance(obj, Module))
        roots = list({id(obj): obj for obj in (*roots, *(_optimizers_of(roots) if self.may_train() else ()))}.values())
        self.snapshot = _Snapshot(roots, [*constants, *self.loggers], self.ignores)
        holders = rank_data._holders(roots).values()
        self._shares = [(holder, name, share.held()) for holder in holders for name, share in _shares_of(holder)]
        self._before = {id(root): dict(vars(root)) for root in roots if self.set_up_in(root)}
        # Why each attribute that stays behind does, and the other ranks' values of the others that differ
        self._refused: Optional[dict[tuple[int, str], str]] = None
        self._new_shares: dict[rank_data._Key, dict[int, Any]] = {}
        self.device_seed = _seed_for_devices()
        self._random_states: Optional[dict[str, Any]] = None
        self.result: Any = None
        self.restored = False

    def may_train(self) -> bool:
        """Whether the call may step an optimizer."""
        return True

    @staticmethod
    def ignores(holder: Any, attribute: str) -> bool:
        """Whether an attribute of a stateful object stays as it is in the main process."""
        return False

    def set_up_in(self, root: Any) -> set[str]:
        """The names of the attributes with which a root prepares a stage."""
        return set()

    def take_own_shares(self) -> None:
        """Runs first, on every rank."""
        rank, size = _current.progress.rank, _current.launch.world_size
        for holder, name, share in self._shares:
            if share.world_size == size and rank in share.others:
                vars(holder).pop(name, None)
                if share.others[rank] is not None:
                    vars(holder)[name] = _loads(share.others[rank][0], share.referred)  # type: ignore[arg-type]
        rank_data._leave_metrics_to_rank_zero(self.snapshot.roots, rank)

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

    def compare_ranks(self) -> None:
        """Runs on every rank, once all have finished."""
        random_states = _collect_rng_states(include_cuda=False) if _current.progress.rank == 0 else None
        roots, metrics = self.snapshot.roots, _fed_states(rank_data._synced_metrics(self.snapshot.roots))
        data = {key for key, value in rank_data._attributes(roots) if rank_data._holds_data(value)}
        own, name = (rank_data._sample_attributes(roots), data, bool(metrics), random_states), "comparison of the ranks"
        samples, data_keys, have_metrics, states = zip(
            *(_exchange_on_host(own, name) or _current.launch.backend.gather(own, name))
        )
        # Every host goes on from rank 0's streams, so that they still agree on a random split
        self._random_states, differing = states[0], rank_data._differing(samples)
        staying = differing & set().union(*data_keys)  # a copy for each rank could be too large
        if len(samples) > 1 and (differing - staying or any(have_metrics)):
            staying |= self._gather_shares(differing - staying, metrics)
        self._refused = {(key[0], key[2]): "it differs from rank to rank" for key in staying if not key[1]}
        if not _speaks_for_host():  # makes room for the main process's copy
            for holder in rank_data._holders(roots).values():
                new = [name for name, value in vars(holder).items() if id(value) not in self.snapshot.known]
                vars(holder).update(dict.fromkeys(name for name in new if name not in _MODULE_TABLES))

    def _gather_shares(self, keys: set[rank_data._Key], metrics: dict[str, Any]) -> set[rank_data._Key]:
        """Returns those that some rank could not send."""
        holders, own = rank_data._holders(self.snapshot.roots), {}
        for key in keys:
            with suppress(Exception):
                own[key] = rank_data._pack_share(holders[key[:2]], key[2], self.snapshot)
        name = "gather of what differs between the ranks"
        if _spans_hosts():
            gathered = _current.launch.backend.gather((own, metrics), name, _speaks_for_host())
        else:
            gathered = _gather_on_host((own, metrics), name)
        if not gathered:
            return set()
        rank_data._merge_metrics(self.snapshot.roots, [its for _, its in gathered])
        local = [progress.rank for progress in _current.launch.board.started[1:]]
        sent = {key for key in keys if all(key in shares for shares, _ in gathered)}
        self._new_shares = {key: {rank: gathered[rank][0][key] for rank in local} for key in sent}
        return keys - sent

    def collect(self, classes: _Classes) -> _HandBack:
        """Packs the result and the state, in one worker and without a collective."""
        refused, roots = self._refused, self.snapshot.roots
        if refused is None:
            set_up = list(map(self.set_up_in, roots))
            refused = {
                (index, name): "it may hold the failed rank's share of the data"
                for (index, path, name), value in rank_data._attributes(roots)
                if not path
                and (
                    rank_data._holds_data(value)
                    or (name in set_up[index] and sized_len(value) and not isinstance(value, str))
                )
            }
        values = {**self.extra_state(), _RESULT: self.result, "hook count": RemovableHandle.next_id}
        values["random streams"] = self._random_states
        values["other ranks' values"] = self._new_shares, getattr(_current.launch, "world_size", 1)
        return _Packer(self.snapshot, classes).pack(values, refused)._replace(has_result=self.result is not None)

    def restore(self, hand_back: _HandBack, classes: _Classes, backend_name: str) -> None:
        """Unpacks in the main process what :meth:`collect` has packed."""
        values, lost = _unpack(hand_back, self.snapshot, classes)
        # Or a later hook would take the key of one that has come back
        RemovableHandle.next_id = max(RemovableHandle.next_id, values.get("hook count", 0))
        if values.get("random streams"):
            _continue_streams(values["random streams"])
        self.restore_extra_state(values)
        self._keep_shares(*values.get("other ranks' values", ({}, 1)))
        self.restored = bool(values)
        message = f"This could not be sent from the {backend_name} workers to the main process: {'; '.join(lost)}."
        if hand_back.has_result and _RESULT not in values:
            raise TypeError(f"{message} Return only objects that can be pickled.")
        self.result = values.get(_RESULT)
        if lost:
            rank_zero_warn(
                f"{message} Here it is as it was before the run, and checkpoints that were saved during the run are"
                " complete. To have the rest come back, delete the attribute at the end, for example in `teardown`."
            )

    def _keep_shares(self, shares: dict[rank_data._Key, dict[int, Any]], world_size: int) -> None:
        holders = rank_data._holders(self.snapshot.roots)
        earlier = {(id(holder), name): share.before_setup for holder, name, share in self._shares}
        for (*place, name), others in shares.items():
            if (holder := holders.get(tuple(place))) is None:  # type: ignore[arg-type]
                continue
            names = self.set_up_in(holder) if id(holder) in self._before else set()
            undone = [name, *(flag for flag in names if type(vars(holder).get(flag)) is bool)] if name in names else []
            before = {each: self._before[id(holder)].get(each, _ABSENT) for each in undone}
            referred = {number: self.snapshot.objects[number] for its in others.values() if its for number in its[1]}
            _keep_share(holder, name, world_size, others, referred, earlier.get((id(holder), name)) or before)


def _optimizers_of(roots: list[Any]) -> list[Any]:
    """The optimizers and schedulers of the roots' parameters, wherever they are kept, as in a global variable."""
    # torch marks a class when it makes its first instance, so most first launches need no search
    used = [cls for cls in get_all_subclasses(Optimizer) if hasattr(cls.step, "hooked")]
    own = {id(parameter) for root in roots if isinstance(root, Module) for parameter in root.parameters()}
    if not used or not own:
        return []
    classes = {*used, *get_all_subclasses(LRScheduler)}
    heap = gc.get_objects()
    found = list(compress(heap, map(classes.__contains__, map(type, heap))))
    optimizers = [
        obj
        for obj in found
        if any(id(item) in own for group in vars(obj).get("param_groups", ()) for item in group["params"])
    ]
    return optimizers + [obj for obj in found if any(vars(obj).get("optimizer") is other for other in optimizers)]
