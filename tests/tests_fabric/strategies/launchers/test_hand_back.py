"""The hand-back of state, mostly across a plain fork, which needs no devices."""

import array
import collections
import copy
import dataclasses
import functools
import gc
import io
import itertools
import multiprocessing
import queue
import random
import sqlite3
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.data import TensorDataset

from lightning.fabric import Fabric

pd = pytest.importorskip("pandas")
Image = pytest.importorskip("PIL.Image")


def _hand_back(function, *roots):
    """Calls ``function`` in a fork, and returns the warnings that its hand-back gives."""
    from lightning.fabric.strategies.launchers.supervised.channel import _Channel
    from lightning.fabric.strategies.launchers.supervised.job import _Job
    from lightning.fabric.strategies.launchers.supervised.pickling import _all_classes

    job, classes = _Job(function, (), {}, roots, [], []), _all_classes()
    ours, theirs = _Channel.pair()

    def work():
        torch.set_num_threads(1)
        job.run()
        job._refused = {}
        theirs.send(job.collect(classes))

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    theirs.close()
    (state,) = ours.receive()
    ours.close()
    worker.join()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job.restore(state, classes, "test")
    return job.result, [str(item.message) for item in caught]


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object = 0


class Locked:
    def __init__(self):
        self.lock, self.value = threading.Lock(), 0


class Reopened:
    value = 0

    def __reduce__(self):
        return Reopened, ()


class Items(list):
    value = 0


def _counter():
    value = 0

    def count(step):
        nonlocal value
        value += step
        return value

    return count


def _numbers():
    yield from range(100)


def _frame():
    return pd.DataFrame({"a": [0.0, 1.0]})


def _image():
    return Image.new("L", (2, 2))


def _set(key, value):
    return lambda obj: obj.__setitem__(key, value)


def _set_value(obj):
    obj.value = 7


def _value(obj):
    return getattr(obj, "value", None)


def _add_marked_tensor(items):
    items.append(torch.ones(1))
    _set_value(items[-1])


class Name(str):
    pass


OUTSIDER = Holder()


def _next_of_copy(obj):
    return next(copy.copy(obj))


# name: how to make one, change it and read it
LEAVES = {
    "list": (lambda: [1, 2], lambda obj: obj.insert(1, 5), list),
    "dict": (lambda: {"a": 1}, _set("b", 2), dict),
    "set": (lambda: {1}, lambda obj: obj.add(2), set),
    "deque": (lambda: collections.deque([1, 2], maxlen=2), lambda obj: obj.append(3), repr),
    "ordered": (lambda: collections.OrderedDict(a=1, b=2), lambda obj: obj.move_to_end("a"), repr),
    "default": (lambda: collections.defaultdict(list), lambda obj: obj["a"].append(1), dict),
    "counter": (lambda: collections.Counter("ab"), lambda obj: obj.update("bc"), dict),
    "subclass": (Items, _set_value, lambda obj: obj.value),
    "slots": (Slotted, _set_value, repr),
    "own reduce": (Reopened, _set_value, lambda obj: obj.value),
    "locked": (Locked, _set_value, lambda obj: obj.value),
    "array": (lambda: array.array("f"), lambda obj: obj.append(1), list),
    "bytearray": (lambda: bytearray(b"a"), lambda obj: obj.extend(b"b"), bytes),
    "text": (io.StringIO, lambda obj: obj.write("a"), lambda obj: obj.getvalue()),
    "bytes": (io.BytesIO, lambda obj: obj.write(b"a"), lambda obj: obj.getvalue()),
    "queue": (queue.Queue, lambda obj: obj.put(1), lambda obj: list(obj.queue)),
    "event": (threading.Event, lambda obj: obj.set(), lambda obj: obj.is_set()),
    "random": (lambda: random.Random(0), lambda obj: obj.random(), lambda obj: obj.getstate()),
    "numpy generator": (
        lambda: np.random.default_rng(0),
        lambda obj: obj.random(),
        lambda obj: obj.bit_generator.state,
    ),
    "random state": (lambda: np.random.RandomState(0), lambda obj: obj.randn(), lambda obj: copy.deepcopy(obj).randn()),
    "torch generator": (
        torch.Generator,
        lambda obj: torch.rand(1, generator=obj),
        lambda obj: obj.get_state().tolist(),
    ),
    "ndarray": (lambda: np.zeros((2, 3)).T, _set(0, 1), lambda obj: obj.tolist()),
    "objects": (lambda: np.array([None, {}]), lambda obj: obj[1].update(a=1), repr),
    "masked": (lambda: np.ma.array([1, 2], mask=[0, 0]), _set(0, np.ma.masked), lambda obj: obj.tolist()),
    "tensor": (lambda: torch.zeros(2, 3).T, lambda obj: obj.data.add_(1), lambda obj: obj.tolist()),
    "resized": (lambda: torch.zeros(2), lambda obj: obj.resize_(3).fill_(1), lambda obj: obj.tolist()),
    "sparse": (lambda: torch.eye(2).to_sparse(), lambda obj: obj.mul_(2), lambda obj: obj.to_dense().tolist()),
    "module": (lambda: nn.Linear(1, 1), lambda obj: obj.weight.data.add_(1), lambda obj: obj.weight.item()),
    "dataset": (lambda: TensorDataset(torch.zeros(2)), lambda obj: obj.tensors[0].add_(1), lambda obj: repr(obj[0])),
    "new column": (_frame, _set("b", 1), lambda obj: obj.to_dict()),
    "cell": (_frame, lambda obj: obj.loc.__setitem__((0, "a"), 5.0), lambda obj: obj.to_dict()),
    "series": (lambda: _frame()["a"].copy(), _set(0, 5.0), list),
    "closure": (_counter, lambda obj: obj(1), lambda obj: obj(0)),
    "partial": (lambda: functools.partial(max, [1]), lambda obj: obj.args[0].append(2), lambda obj: obj()),
    "iterator": (lambda: iter([1, 2, 3]), next, _next_of_copy),
    "count": (itertools.count, next, repr),
    "image": (_image, lambda obj: obj.putpixel((0, 0), 9), lambda obj: obj.tobytes()),
    "memoryview": (lambda: memoryview(bytearray(1)), _set(0, 1), list),
    "record": (lambda: np.zeros(1, [("a", int)])[0], _set("a", 1), lambda obj: obj["a"]),
    "class's list": (lambda: type("Log", (), {"rows": []})(), lambda obj: obj.rows.append(1), lambda obj: obj.rows[:]),
    "marked tensor": (list, _add_marked_tensor, lambda obj: [item.value for item in obj]),
    "marked local": (threading.local, _set_value, _value),
    "marked ordered": (collections.OrderedDict, _set_value, _value),
    "marked string": (Name, _set_value, _value),
    "marked function": (lambda: lambda: None, _set_value, _value),
    "weak set": (weakref.WeakSet, lambda obj: obj.add(OUTSIDER), len),
    "live": (lambda: Holder(connection=sqlite3.connect(":memory:", check_same_thread=False)), _set_value, _value),
    "generator": (_numbers, next, lambda obj: obj.gi_frame.f_lasti),
    "simple queue": (queue.SimpleQueue, lambda obj: obj.put(1), lambda obj: obj.qsize()),
}
REPLACED = {"count", "iterator"}
UNPICKLABLE = {"generator", "simple queue", "own reduce", "weak set", "live"}
Pair = collections.namedtuple("Pair", "first second")
# How to put an object into another, and to find it there
NESTS = [
    (lambda obj: [0, obj], lambda nest: nest[1]),
    (lambda obj: (obj,), lambda nest: nest[0]),
    (lambda obj: Pair(obj, 0), lambda nest: nest.first),
    (lambda obj: {"key": obj}, lambda nest: nest["key"]),
    (lambda obj: collections.deque([obj]), lambda nest: nest[0]),
    (lambda obj: collections.UserDict(key=obj), lambda nest: nest["key"]),
    (lambda obj: types.SimpleNamespace(value=obj), lambda nest: nest.value),
    (Slotted, lambda nest: nest.value),
    (lambda obj: functools.partial(print, obj), lambda nest: nest.args[0]),
    (lambda obj: lambda: obj, lambda nest: nest()),
]


@pytest.mark.parametrize("name", LEAVES)
def test_change_comes_back_in_place_or_is_named(name):
    make, change, read = LEAVES[name]
    obj = make()
    root, before = Holder(thing=obj), read(obj)
    expected, said = _hand_back(lambda: (change(obj), read(obj))[1], root)
    assert expected != before
    if name in UNPICKLABLE:
        assert len(said) == 1
        assert "`Holder.thing`" in said[0]
    else:
        assert (read(root.thing), said) == (expected, [])
        assert root.thing is obj or name in REPLACED


def _find(root, attribute, nests):
    return functools.reduce(lambda outer, nest: nest[1](outer), reversed(nests), getattr(root, attribute))


def _read(cases):
    return [LEAVES[name][2](_find(*place)) for *place, name, _ in cases]


def _change(cases):
    for *place, name, changes in cases:
        if changes:
            LEAVES[name][1](_find(*place))
    return _read(cases)


def _nested_state(seed, roots):
    """Gives the roots attributes. A case is a root, an attribute, its nests, its leaf and whether that changes."""
    chance, cases = random.Random(seed), []
    for index, name in enumerate(chance.sample(list(LEAVES), 12)):
        root, nests, obj = chance.choice(roots), chance.choices(NESTS, k=chance.randrange(4)), LEAVES[name][0]()
        setattr(root, f"item{seed}_{index}", functools.reduce(lambda inner, nest: nest[0](inner), nests, obj))
        cases.append((root, f"item{seed}_{index}", nests, name, chance.random() < 0.7))
    return cases


def _assert_returned_or_named(cases, before, expected, said):
    for (root, attribute, _, name, changes), old, new, now in zip(cases, before, expected, _read(cases)):
        is_named = f"`{type(root).__name__}.{attribute}`" in "".join(said)
        assert now == (old if is_named else new), f"{name} was lost silently"
        assert changes or not is_named, (name, said)
    assert len(said) == any(changes and name in UNPICKLABLE for *_, name, changes in cases), said


@pytest.mark.parametrize("seed", range(20))
def test_each_change_in_nested_state_is_returned_or_named(seed):
    roots = [Holder(), nn.Module()]
    cases = _nested_state(seed, roots)
    before = _read(cases)
    _assert_returned_or_named(cases, before, *_hand_back(lambda: _change(cases), *roots))


class Changer:
    def __init__(self, seed):
        self.cases = tuple(_nested_state(seed, [self]))

    def on_hook(self, found):
        found += _change(self.cases)


def _call_hook(fabric):
    found = []
    if fabric.is_global_zero:  # two ranks of a process would fill one queue
        fabric.call("on_hook", found)
    return found


@pytest.mark.stock("pickle|lost silently")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_each_change_in_a_hook_is_returned_or_named():
    callbacks = [Changer(seed) for seed in range(20)]
    cases = [case for callback in callbacks for case in callback.cases]
    before = _read(cases)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected = Fabric(accelerator="tpu", devices="auto", callbacks=callbacks).launch(_call_hook)
    said = [str(item.message) for item in caught if "could not be sent" in str(item.message)]
    _assert_returned_or_named(cases, before, expected, said)


def test_list_that_the_class_holds_comes_back():
    class History:
        losses = []

    history = History()
    assert _hand_back(lambda: history.losses.append(1), history) == (None, [])
    assert history.losses == [1]


class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError("Nothing stands behind this proxy.")


def test_awkward_attributes_give_no_warning():
    model = nn.Sequential(torch.jit.script(nn.Linear(1, 1)))
    vars(model).update(proxy=Proxy(), cached=functools.lru_cache(abs), stream=_numbers(), out=sys.stdout)

    def train():
        model.cached(1)
        nn.init.constant_(model[0].weight, 5)

    assert _hand_back(train, model) == (None, [])
    assert model[0].weight.item() == 5


def test_renamed_key_and_swapped_values_among_several_dicts():
    root = Holder(named=[{"a": 1, "b": 2} for _ in range(3)], numbered=[{0: 1, 1: 2} for _ in range(2)])

    def hook():
        root.named[0]["c"] = root.named[0].pop("b")
        root.named[1].update(a=2, b=1)
        root.numbered[1][1] = 3

    _hand_back(hook, root)
    assert root.named == [{"a": 1, "c": 2}, {"a": 2, "b": 1}, {"a": 1, "b": 2}]
    assert root.numbered == [{0: 1, 1: 2}, {0: 1, 1: 3}]


def test_change_in_an_object_that_is_only_a_key():
    key = Holder(seen=0)
    root = Holder(rows=[{"a": 1}, {"a": 1, key: 2}, {}])
    assert _hand_back(lambda: setattr(key, "seen", 1), root) == (None, [])
    assert key.seen == 1


def test_equal_value_of_another_type_is_a_change():
    root = Holder(rows=[{"a": 1}, {"a": 1}])
    _hand_back(lambda: root.rows[1].update(a=True), root)
    assert [type(row["a"]) for row in root.rows] == [int, bool]


def test_one_change_among_many_objects():
    rows = [{"id": index, "tags": []} for index in range(110_000)]
    root, row = Holder(rows=rows), rows[105_000]
    _hand_back(lambda: row["tags"].append(1) or rows.append(row), root)
    assert root.rows is rows
    assert rows[-1] is rows[105_000] is row
    assert [index for index, item in enumerate(rows) if item["tags"]] == [105_000, 110_000]


@pytest.mark.parametrize("collects", [True, False])
def test_garbage_collector_stays_as_the_script_has_set_it(collects):
    frozen = Holder()
    gc.freeze()
    gc.enable() if collects else gc.disable()
    try:
        assert _hand_back(gc.isenabled, Holder()) == (collects, [])
        assert gc.isenabled() == collects
        assert id(frozen) not in map(id, gc.get_objects())
    finally:
        gc.unfreeze()
        gc.enable()


def _second_parametrization(model):
    parametrize.register_parametrization(model[1], "bias", nn.Tanh())


RESHAPES = {
    "weight_norm": lambda model: parametrizations.weight_norm(model[0]),
    "spectral_norm": lambda model: parametrizations.spectral_norm(model[0]),
    "old weight_norm": lambda model: nn.utils.weight_norm(model[0]),
    "old spectral_norm": lambda model: nn.utils.spectral_norm(model[0]),
    "pruning": lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
    "second parametrization": _second_parametrization,
    "removed parametrization": lambda model: parametrize.remove_parametrizations(model[1], "weight"),
    "new parametrized layer": lambda model: model.append(parametrizations.orthogonal(nn.Linear(2, 2))),
    "new lazy layer": lambda model: model.append(nn.LazyLinear(2)),
    "hook": lambda model: model[0].register_forward_hook(lambda module, inputs, output: output + 1),
    "cast": lambda model: model.double().float(),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("beside", ["dataset", "generator"])
@pytest.mark.parametrize("name", RESHAPES)
def test_module_comes_back_whole(name, beside):
    model = nn.Sequential(nn.Linear(3, 3), parametrizations.weight_norm(nn.Linear(3, 3)), nn.LazyLinear(2))
    inputs, bias = torch.ones(1, 3), model[2].bias

    def train():
        RESHAPES[name](model)
        model.data = {"dataset": TensorDataset(inputs + 1), "generator": _numbers()}[beside]
        model.is_set_up = True
        model(inputs)
        for parameter in model.parameters():
            parameter.data.mul_(1.5)
        return model.eval()(inputs).tolist(), sorted(model.state_dict()), repr(model)

    expected, said = _hand_back(train, model)
    model.register_forward_hook(lambda *_: None)
    model[0].register_forward_hook(lambda *_: None)
    assert (model(inputs).tolist(), sorted(model.state_dict()), repr(model)) == expected
    assert model[2].bias is bias
    assert hasattr(model, "is_set_up") == hasattr(model, "data") == (beside != "generator") == (not said)
    assert all("`Sequential.data`" in text and "`Sequential.is_set_up`" in text for text in said)


def test_new_layer_with_an_unpicklable_attribute_keeps_its_weights():
    model = nn.Sequential()

    def train():
        model.append(nn.Linear(1, 1))
        model[0].stream = stream = _numbers()
        model[0].register_forward_hook(lambda *_: stream and None)
        return model[0].weight.item()

    weight, (said,) = _hand_back(train, model)
    assert model[0].weight.item() == weight
    assert "`Sequential.0.stream`" in said
    assert "`Sequential.0._forward_hooks`" in said


@pytest.mark.parametrize("grows", [False, True])
def test_weights_survive_state_that_the_main_process_cannot_load(grows):
    model = nn.Sequential(nn.Linear(1, 1))

    def train():
        sys.modules["only_in_the_worker"] = module = types.ModuleType("only_in_the_worker")
        module.Thing = type("Thing", (), {"__module__": module.__name__})
        model.thing = module.Thing()
        model.extend([nn.Linear(1, 1)] * grows)
        nn.init.constant_(model[0].weight, 5)

    _, (said,) = _hand_back(train, model)
    assert "only_in_the_worker" in said
    weights = torch.load(said.partition("saved to ")[2].partition(".pt")[0] + ".pt") if grows else model.state_dict()
    assert weights["0.weight"].item() == 5


def test_optimizer_that_no_root_holds_gets_its_state():
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def train():
        model.weight.grad = torch.ones(1, 1)
        optimizer.step()
        scheduler.step()

    assert _hand_back(train, model) == (None, [])
    assert optimizer.state[model.weight]["momentum_buffer"].item() == 1
    assert (optimizer.param_groups[0]["lr"], scheduler.last_epoch) == (0.1, 1)


@pytest.mark.parametrize("start", [(), (5, 2), (0.5, -0.25)])
def test_a_counter_comes_back_where_it_stood(start):
    """Python 3.14 can't pickle one."""
    holder, twin = types.SimpleNamespace(counter=itertools.count(*start)), itertools.count(*start)
    assert _hand_back(lambda: next(holder.counter), holder) == (next(twin), [])
    assert list(itertools.islice(holder.counter, 2)) == list(itertools.islice(twin, 2))


def _allocations(items):
    return {item.untyped_storage().data_ptr(): item.untyped_storage().nbytes() for item in items}


def test_views_stay_views():
    root = Holder(table=torch.zeros(4, 3), grid=np.zeros((4, 3)))

    def hook():
        series, values = torch.arange(5000.0), np.arange(5000.0)
        root.windows, root.wide = list(series.unfold(0, 500, 1)), torch.ones(2).expand(10**5, 2)
        root.slices = [values[start : start + 500][::-1] for start in range(100)]
        root.column, root.row, root.far = root.table[:, 1], root.grid[2], torch.zeros(10**6)[[5]].view(())

    assert _hand_back(hook, root) == (None, [])
    assert list(_allocations(root.windows).values()) == [20_000]
    assert (root.windows[7][0], root.slices[7][0], root.wide.stride()) == (7, 506, (0, 1))
    assert np.shares_memory(root.slices[0], root.slices[99])
    root.column += 1
    root.row += 1
    assert (root.table.sum(), root.grid.sum()) == (4, 3)


def test_a_row_of_a_table_that_stays_behind_comes_alone():
    table, root = torch.zeros(10**6, 2), Holder()
    _hand_back(lambda: vars(root).update(rows=[table[0], table[-1]]), root)
    assert list(_allocations(root.rows).values()) == [8, 8]


def test_an_object_that_pickles_itself_comes_back_whole():
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler()
    root = Holder(scaler=scaler)
    assert _hand_back(lambda: scaler.fit([[1.0], [3.0]]) and None, root) == (None, [])
    assert root.scaler is scaler
    assert scaler.transform([[3.0]]).tolist() == [[1.0]]
