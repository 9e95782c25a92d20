"""Tells steps that keep compiling from the warm-up, a short last batch and a few buckets of shapes."""

from typing import Optional

from lightning.fabric.utilities.slowness.shapes import _describe_changes, _Shapes

_BUCKETS = 8
# One shape needs several graphs: without the optimizer's state, at each place in an accumulation, for each optimizer
_GRAPHS_PER_SHAPE = 10
_STEPS_PER_GRAPH = 50  # a job may go on compiling this seldom
_SHAPES_OF_A_SHORT_JOB = 6


class _Excess:
    """Counts compilations, and forgets them slowly."""

    def __init__(self) -> None:
        self.count, self._step = 0.0, 0

    def add(self, step: int) -> None:
        self.count = max(0.0, self.count - (step - self._step) / _STEPS_PER_GRAPH) + 1
        self._step = step


class _Compilations:
    """Those of one series of steps. An epoch's first and last steps may differ from the rest, and are not judged."""

    def __init__(self, hint: str) -> None:
        self._hint = hint
        self._steps = self._steps_in_epoch = self._compiling_steps = 0
        self._seconds = 0.0
        self._batches: dict[str, _Shapes] = {}  # that have been compiled for
        self._for_new_shapes = _Excess()
        self._for_known_shape: dict[str, _Excess] = {}
        self._latest: Optional[_Excess] = None  # what the latest step adds to, unless it is the epoch's last

    def add_step(self, shapes: _Shapes, seconds: Optional[float]) -> None:
        """``seconds`` is the time that the step has spent compiling, if it has."""
        self._steps += 1
        self._steps_in_epoch += 1
        if seconds is None:
            return
        self._compiling_steps += 1
        self._seconds += seconds
        key = repr(shapes)
        excess = self._for_known_shape.setdefault(key, _Excess()) if key in self._batches else self._for_new_shapes
        self._batches[key] = shapes
        self._latest = excess if self._steps_in_epoch > 1 else None

    def before_step(self) -> Optional[str]:
        """What is wrong, if anything is."""
        excess, self._latest = self._latest, None
        if excess is None:
            return None
        excess.add(self._steps)
        if excess is self._for_new_shapes:
            return self._blame_batches() if excess.count > _BUCKETS - 1 else None
        return self._blame_step() if excess.count > _GRAPHS_PER_SHAPE else None

    def end_epoch(self) -> Optional[str]:
        """What is wrong with a job that has spent most of its few steps compiling."""
        self._latest, self._steps_in_epoch = None, 0
        if self._for_new_shapes.count > _SHAPES_OF_A_SHORT_JOB - 2 and 2 * len(self._batches) > self._steps:
            return self._blame_batches()
        has_only_compiled = self._compiling_steps == self._steps >= _GRAPHS_PER_SHAPE
        return self._blame_step() if has_only_compiled and len(self._batches) <= 2 else None

    def _loss(self) -> str:
        return f"{self._compiling_steps} of {self._steps} steps have compiled, which has taken {self._seconds:.3g} s."

    def _blame_batches(self) -> str:
        changes = _describe_changes(list(self._batches.values()))
        return (
            f"{self._loss()} Each new shape needs a graph of its own:{changes}\n"
            f"Pad to one size, or to at most {_BUCKETS}: for instance with a tokenizer's or collator's"
            " `pad_to_multiple_of=64`, or `padding='max_length'`."
        )

    def _blame_step(self) -> str:
        return (
            f"{self._loss()} No shape in the batch explains that, so the step itself changes. Look for a shape that"
            " depends on the data (`x[mask]`, `nonzero`, `unique`, `generate`), on the step's number or on another"
            " rank's batch, and for a loop or branch that varies. Keep shapes fixed, and mask with `torch.where`."
            f"{self._hint}"
        )
