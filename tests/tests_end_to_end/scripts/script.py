"""What a seed chooses."""

import random
from dataclasses import dataclass

SAMPLERS = ("plain", "shuffled", "reversed", "subset", "weighted", "buckets", "stream", "shuffled stream")
SELF_SHARDING = ("distributed sampler", "sharding stream")
COLLECTING = ("nothing", "list", "lists", "by row", "callback", "number", "tensor", "late", "metric", "overwritten")
HABITS = ("none", "none", "sync_dist", "gather in the step", "gather at the end")


@dataclass(frozen=True)
class Data:
    order: str
    rows: int
    batch_size: int
    drop_last: bool

    @classmethod
    def draw(cls, dice, ranks, trains):
        order, size = dice.choice(SAMPLERS + SELF_SHARDING), dice.choice((1, 2, 3))
        if order == "distributed sampler" and trains:  # whose batches are one device's only at this size
            return cls(order, ranks * dice.randint(1, 3), 1, False)
        if order == "sharding stream" and trains:
            return cls(order, ranks * size * dice.randint(1, 3), size, False)
        rows = dice.randint(1, 3 * ranks * size)
        may_drop = order not in ("buckets", "sharding stream") and rows >= size * (ranks if trains else 1)
        return cls(order, rows, size, may_drop and dice.random() < 0.25)


@dataclass(frozen=True)
class Script:
    seed: int
    ranks: int
    training: Data
    evaluation: tuple[Data, ...]
    accumulation: int
    skips: bool  # whether `training_step` returns `None` for some batches
    reduction: str
    logs_steps: bool  # in evaluation
    collecting: str
    habit: str
    last_stage: str

    @classmethod
    def draw(cls, seed, ranks):
        dice = random.Random(seed)
        training = Data.draw(dice, ranks, trains=True)
        evaluation = tuple(Data.draw(dice, ranks, trains=False) for _ in range(dice.choice((1, 1, 2))))
        return cls(
            seed,
            ranks,
            training,
            evaluation,
            accumulation=dice.choice((1, 1, 2)),
            skips=dice.random() < 0.3,
            reduction=dice.choice(("mean", "sum", "min", "max")),
            logs_steps=dice.random() < 0.4 and all(data.order not in SELF_SHARDING for data in evaluation),
            collecting=dice.choice(COLLECTING),
            habit=dice.choice(HABITS),
            last_stage=dice.choice(("fit",) * 4 + ("test", "predict")),
        )
