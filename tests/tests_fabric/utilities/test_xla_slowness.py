from collections import UserDict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.loggers import CSVLogger
from tests_fabric.helpers.slowness import catch_slowness, line_of, padded
from tests_fabric.helpers.xla import world_size


def _train(fabric, batches, each_step=lambda loss: None):
    model = torch.nn.Linear(4, 1)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.01))
    for batch in batches(fabric):
        loss = model(batch["tokens"]).square().mean()
        fabric.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        each_step(loss.detach())


def _set_up_loader(lengths, fabric):
    return fabric.setup_dataloaders(padded(lengths, fabric.world_size))


def _loader(lengths):
    return partial(_set_up_loader, lengths)


def _show(loss):
    return f"{loss:.3f}"


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
def test_all_cores_warn_once(tmp_path):
    take = catch_slowness(tmp_path)
    Fabric(accelerator="tpu", devices=world_size()).launch(_train, _loader(range(3, 13)), _show)
    assert len(messages := sorted(take())) == 2, f"warnings: {messages}"
    assert f"\n  {line_of(_show, 'return')}" in messages[0]
    assert "`batch['tokens']` has had" in messages[1]


def _without_a_loader(fabric):
    return map(fabric.to_device, padded(range(3, 15)))


def _zipped(fabric):
    return (first for first, _ in zip(_loader(range(3, 15))(fabric), _loader([2] * 12)(fabric)))


@pytest.mark.stock(r"warnings: \[\]")
@pytest.mark.tpu
@pytest.mark.parametrize(
    ("batches", "field"),
    [
        (_loader(range(3, 15)), "batch['tokens']"),
        (_without_a_loader, "args[0]"),
        (_zipped, "other_loader_1_batch['tokens']"),
    ],
)
def test_one_core_names_the_field(batches, field, tmp_path):
    take = catch_slowness(tmp_path)
    _train(Fabric(accelerator="tpu", devices=1), batches)
    assert len(messages := take()) == 1, f"warnings: {messages}"
    assert f"`{field}` has had 9 shapes" in messages[0]


@pytest.mark.tpu
def test_logging_and_a_validation_inside_the_loop_get_no_warning_but_printing_does(tmp_path):
    take = catch_slowness(tmp_path)
    fabric = Fabric(accelerator="tpu", devices=1, loggers=CSVLogger(tmp_path))
    validation = _loader([6, 6, 7])(fabric)

    def log_and_validate(loss):
        fabric.log("loss", loss)
        fabric.log("score", sum(batch["tokens"].sum() for batch in validation))

    _train(fabric, _loader([3, 4, 5] * 6 + [2]), log_and_validate)
    assert take() == []
    _train(fabric, _loader([3] * 10), lambda loss: fabric.print(loss))
    (message,) = take()
    assert "blocking read" in message
    assert "lambda loss: fabric.print(loss)" in message


def test_fields_are_named_in_any_batch():
    from lightning.fabric.utilities.slowness.shapes import _describe_changes, _shapes

    @dataclass(slots=True)
    class Example:
        graph: object

    def batch(size):
        graph = SimpleNamespace(edges=namedtuple("Edges", "index")(torch.ones(2, size)))
        graph.itself = graph
        return [UserDict({"{ids}": torch.ones(size).numpy(), "fixed": torch.ones(1)}), Example(graph), ["text"] * 999]

    changes = _describe_changes([_shapes(batch(size), "batch") for size in (3, 5, 3)])
    assert "`batch[0]['{ids}']` has had 2 shapes: [3], [5]\n" in changes
    assert "`batch[1].graph.edges.index` has had 2 shapes: [2, 3], [2, 5]\n" in changes
    assert "fixed" not in changes


@pytest.mark.tpu
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_recording_sees_each_kind_of_read_and_changes_no_result(mode):
    import torch_xla

    from lightning.fabric.utilities.xla.host_trips import _TripRecorder

    def compute():
        x = torch.tensor(3, dtype=torch.int32).to(torch_xla.device())
        results = [x + 2.5, x.float(), torch.ones(2, dtype=torch.int32) * 2.5, torch.tensor(torch.ones(1).item())]
        results.append(torch.copysign(x, -2.5))
        results.append(torch.zeros(()).copy_(x + 1))
        results.append((x + 2).to("cpu", torch.float64))
        results.append(torch.tensor(int(x + 3)))
        return results

    recorder = _TripRecorder()
    with mode():
        expected = compute()
        recorder.start()
        results = compute()
        recorder.stop()
    assert [(x.dtype, x.tolist()) for x in results] == [(x.dtype, x.tolist()) for x in expected]
    lines = [line_of(compute, text) for text in ("copysign", "copy_", "float64", "int(x")]
    assert [f"{trip.origin.user} " for trip in recorder.trips] == lines
    assert [bool(trip.fallbacks) for trip in recorder.trips] == [True, False, False, False]
