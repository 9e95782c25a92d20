from lightning.pytorch import Callback
from tests_fabric.helpers.counts import count, record_all_reduces
from tests_pytorch.helpers.xla import note, notes


class StepCounts(Callback):
    """Notes what each training step takes, without ending its graph."""

    def on_train_start(self, trainer, pl_module):
        self.series, self.all_reduces = [], record_all_reduces()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        names = {"graphs": "ExecuteTime", "reads": "TransferFromDeviceTime", "compilations": "CompileTime"}
        self.series.append({key: count(name) for key, name in names.items()} | {"all-reduces": len(self.all_reduces)})
        note(trainer.default_root_dir, "counts", self.series)


def steady_counts(folder, warm_up=4):
    """For each kind of count, the values that it has had in a step, on any rank."""
    found = {}
    for series in notes(folder, "counts").values():
        for before, after in zip(series[warm_up:], series[warm_up + 1 :]):
            for key in before:
                found.setdefault(key, set()).add(after[key] - before[key])
    return found
