import collections
import dataclasses
import enum
import threading
import types

import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

Pair = collections.namedtuple("Pair", "x y")


class Split(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: torch.Tensor


class Bare:
    """Has no `to`, and can't be pickled."""

    def __init__(self, x):
        self.x, self.lock = x, threading.Lock()


class Choosy:
    def __init__(self, x, stays, moves=0):
        self.x, self.stays, self.moves = x, stays, moves

    def to(self, device):
        return Choosy(self.x.to(device), self.stays, self.moves + 1)


def odd_batch():
    from transformers import BatchEncoding

    x = torch.ones(2)
    mappings = [collections.OrderedDict(x=x), collections.defaultdict(list, x=x), types.MappingProxyType({"x": x})]
    return {
        "attributes": (Pair(x, None), Frozen(x), Bare(x), Choosy(x, x), BatchEncoding({"x": x})),
        "items": [*mappings, collections.UserDict(x=x)],
        "packed": pack_sequence([x]),
        Split.TRAIN: (Split.TRAIN, Frozen, range(3), None, b"ab", torch.Size([1])),
    }


def check_odd_batch(batch, device_type):
    sent = odd_batch()
    for key in ("attributes", "items", Split.TRAIN):
        assert list(map(type, [batch[key], *batch[key]])) == list(map(type, [sent[key], *sent[key]])), "changed type"
    assert batch[Split.TRAIN] == sent[Split.TRAIN]
    assert batch["items"][1].default_factory is list
    assert type(batch["packed"]) is PackedSequence
    tensors = [*(item.x for item in batch["attributes"]), *(item["x"] for item in batch["items"]), batch["packed"].data]
    assert [(tensor.device.type, tensor.tolist()) for tensor in tensors] == [(device_type, [1, 1])] * 10
    choosy = batch["attributes"][3]
    assert (choosy.stays.device.type, choosy.moves) == ("cpu", device_type != "cpu")


class Counting(torch.utils.data.DataLoader):
    """Yields 0, 1, ..., and goes on from where its state says."""

    def __init__(self, length):
        super().__init__(range(length))
        self.place = 0

    def __iter__(self):
        while self.place < len(self):
            self.place += 1
            yield torch.tensor([self.place - 1.0])
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]
