"""One CPU device, which trains on as many of its batches at once as there are ranks."""

import itertools
import json
from collections import Counter, defaultdict
from pathlib import Path

import torch
from torch.utils.data import default_collate

from tests_end_to_end.scripts.loaders import loader_for, numbers_of, row
from tests_end_to_end.scripts.model import Model


def steps_of_ranks(folder, ranks):
    """For each training step, the rows of each rank."""
    files = [Path(folder, f"rows-{rank}").read_text().splitlines() for rank in range(ranks)]
    return [list(map(json.loads, step)) for step in zip(*files, strict=True)]


class Rounds:
    """In an epoch's last step it splits the rows as the ranks have, once it has checked that they may."""

    def __init__(self, script, taken):
        self.script, self.taken, self.loader = script, iter(taken), loader_for(script.training)

    def __iter__(self):
        ranks, batches = self.script.ranks, list(self.loader)
        rounds = [batches[start : start + ranks] for start in range(0, len(batches), ranks)]
        if self.script.training.drop_last and len(rounds[-1]) < ranks:
            rounds.pop()
        for current in rounds:
            expected, taken = list(map(numbers_of, current)), next(self.taken)
            if current is not rounds[-1]:
                assert taken == expected, f"the ranks trained on {taken}, and one device on {expected}"
            else:
                wanted, given = (Counter(itertools.chain(*each)) for each in (expected, taken))
                assert wanted <= given, f"{taken} lacks some of {expected}"
                assert given.keys() == wanted.keys(), f"{taken} has others than {expected}"
                assert (given - wanted).total() < ranks, f"{taken} repeats too many of {expected}"
                assert self.script.training.order == "buckets" or len(set(map(len, taken))) == 1, taken
            yield {"parts": [default_collate(list(map(row, numbers))) for numbers in taken]}


def reference_for(taken):
    class Reference(Model):
        def train_dataloader(self):
            return Rounds(self.script, taken)

        def training_step(self, batch):
            losses, logged = [], defaultdict(list)
            for part in batch["parts"]:
                loss, values = self.train_on(part)
                losses += [] if loss is None else [loss]
                for name, (value, reduction) in values.items():
                    options = {"reduce_fx": reduction, "batch_size": len(part["number"])}
                    self.log(f"{name}_epoch", value, on_step=False, on_epoch=True, **options)
                    logged[name, reduction].append(value)
            for (name, reduction), values in logged.items():
                self.log(f"{name}_step", getattr(torch.stack(values), reduction)())
            return sum(losses) / self.script.ranks if losses else None

    return Reference
