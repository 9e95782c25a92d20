"""Finds the lines that read from the device, or fall back to the CPU, on every step."""

from typing import NamedTuple

from lightning.fabric.utilities.slowness.trips import _Trip
from lightning.fabric.utilities.slowness.user_line import _Origin

_STEPS_IN_A_ROW = 8
_LONGEST_GAP = 64
_MAX_LINES = 5


class _Habit(NamedTuple):
    origin: _Origin
    is_fallback: bool

    @property
    def line(self) -> tuple:
        """The same whichever stage has come to it."""
        return self.origin.library or self.origin.user, self.is_fallback


class _Habits:
    """Those of one series of steps. Few steps are recorded, and the next one only while some line is in all of them."""

    def __init__(self) -> None:
        self._steps = 0
        self._streak: list[dict[_Habit, list[_Trip]]] = []

    def wants_next_step(self) -> bool:
        step = self._steps
        self._steps += 1
        return bool(self._streak) or (step > 0 and (step % _LONGEST_GAP == 0 or step & (step - 1) == 0))

    def add_step(self, trips: list[_Trip], named: set) -> list[str]:
        """What is wrong, but for the lines in ``named``, which it adds to."""
        found: dict[_Habit, list[_Trip]] = {}
        for trip in trips:
            habit = _Habit(trip.origin, bool(trip.fallbacks))
            if habit.line not in named and (habit.is_fallback or not trip.origin.is_lightning):
                found.setdefault(habit, []).append(trip)
        streak = [*self._streak, found]
        habits = [habit for habit in found if all(habit in step for step in streak)]
        self._streak = streak if habits and len(streak) < _STEPS_IN_A_ROW else []
        if len(streak) < _STEPS_IN_A_ROW:
            return []
        named.update(habit.line for habit in habits)
        kinds = [[habit for habit in habits if habit.is_fallback == is_fallback] for is_fallback in (True, False)]
        return [_explain(kind, streak) for kind in kinds if kind]


def _explain(habits: list[_Habit], steps: list[dict[_Habit, list[_Trip]]]) -> str:
    """The habits are all fallbacks, or all reads."""
    listing = _listing([_describe(habit, steps) for habit in habits])
    in_torchmetrics = any("torchmetrics" in habit.origin.library.file for habit in habits if habit.origin.library)
    hint = " A torchmetric skips the checks of its input with `validate_args=False`." if in_torchmetrics else ""
    if habits[0].is_fallback:
        return (
            "has a CPU fallback on every step. The runtime lacks the operation, so the device waits while the inputs go"
            f" to the host and back:{listing}\nUse operations whose shapes don't depend on the data, such as"
            f" `torch.where` for `x[mask]`, or do this in the data loader.{hint}"
        )
    return (
        "has a blocking read on every step. The graph is cut there, and the device then idles while Python prepares"
        f" the next one:{listing}\nKeep the value a tensor, as in logging `loss` and not `loss.item()`, branch with"
        f" `torch.where`, or read only every so many steps.{hint}"
    )


def _describe(habit: _Habit, steps: list[dict[_Habit, list[_Trip]]]) -> str:
    # The other rank of a process may add operators to some steps
    per_step = [{name for trip in step[habit] for name in trip.fallbacks} for step in steps]
    operators = ", ".join(sorted(set.intersection(*per_step) or per_step[-1]))
    waits = sorted(sum(trip.seconds for trip in step[habit]) for step in steps)
    return f"{operators}{' at ' if operators else ''}{habit.origin}: waits {1e3 * waits[len(waits) // 2]:.1f} ms a step"


def _listing(lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
    return "".join(f"\n  {line}" for line in (*lines[:_MAX_LINES], *rest))
