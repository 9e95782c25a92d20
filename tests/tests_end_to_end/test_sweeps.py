"""Many short runs: in turn in one process, and at once on a chip each."""

import multiprocessing
import os
import sys

import pytest
import torch

from lightning.fabric import Fabric
from support.commands import CLI, ROOT, run
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer, world_size


def _sweep(make_trainer, batches, folder, trials):
    import optuna
    from optuna_integration import PyTorchLightningPruningCallback

    def objective(trial):
        pruner = PyTorchLightningPruningCallback(trial, "val_loss")
        trainer = make_trainer(folder, max_epochs=3, callbacks=pruner)
        trainer.fit(Regression(trial.suggest_float("lr", 1e-3, 0.2, log=True)), batches(2), batches(1))
        pruner.check_pruned()
        return trainer.callback_metrics["val_loss"].item()

    study = optuna.create_study(
        storage=f"sqlite:///{folder}/{make_trainer.__name__}.db",
        sampler=optuna.samplers.RandomSampler(1),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
    )
    study.optimize(objective, trials)
    return (
        [trial.state.name for trial in study.trials],
        [trial.intermediate_values for trial in study.trials],
        study.best_value,
    )


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("trials", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_optuna_prunes_as_on_a_cpu(trials, tmp_path):
    states, *values = _sweep(tpu_trainer, tpu_batches, tmp_path, trials)
    expected_states, *expected = _sweep(cpu_trainer, cpu_batches, tmp_path, trials)
    assert states == expected_states
    assert {*states} == {"COMPLETE", "PRUNED"}
    torch.testing.assert_close(values, expected, atol=2e-2, rtol=2e-2)


def _on_core(index, folder, all_hold_theirs, results):
    model = Regression()
    if index:
        tpu_trainer(folder, devices=[index], max_epochs=1).fit(model, tpu_batches(1))
    else:
        Fabric(accelerator="tpu", devices=[index]).setup(Regression()).cpu()
    all_hold_theirs.wait(60)
    tpu_trainer(folder, devices=[0], max_epochs=1).fit(model, tpu_batches(1))  # on the chip that the process holds
    results.put((os.environ["TPU_VISIBLE_CHIPS"], bool(model.layer.bias != 0)))


@pytest.mark.emulated("2x1")
def test_processes_hold_a_chip_each(tmp_path):
    fork = multiprocessing.get_context("fork")
    barrier, results = fork.Barrier(world_size()), fork.SimpleQueue()
    jobs = [fork.Process(target=_on_core, args=(index, tmp_path, barrier, results)) for index in range(world_size())]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0, 0]
    assert sorted(results.get() for _ in jobs) == [("0", True), ("1", True)]


def test_the_example_predicts_every_row_out_of_fold():
    output = run(CLI, "emulate", "2x1", "--", sys.executable, ROOT / "examples/folds.py", 3)
    assert "of 1797 rows are right" in output
    assert int(output.partition("3 folds: ")[2].partition("%")[0]) > 85
