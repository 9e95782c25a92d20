"""`lightning-tpu check` without libtpu. tests_compile has what needs the compiler."""

import json
import os
import signal
import subprocess
from pathlib import Path

import fsspec
import pytest

from lightning_tpu.targets import Target
from support.commands import CLI, run
from tests_end_to_end.test_object_store import start_store
from tests_tooling.check_helpers import MODEL, _overlay, check, line_of  # noqa: F401

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("_overlay")]


@pytest.fixture
def without_libtpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hidden")
    (folder / "libtpu.py").write_text("raise ImportError")
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


def files_in(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}


STAGES = """
import os, shutil, sqlite3, sys
from lightning.pytorch.callbacks import ModelCheckpoint

class Evaluated(Model):
    def validation_step(self, batch):
        self.log("score", self.layer(batch).mean(), sync_dist=True)

    def on_train_start(self):
        assert self.trainer.estimated_stepping_batches == 100 * 250

    def test_step(self, batch):
        batch.sum().item()

    def predict_step(self, batch):
        assert self.trainer.world_size == 8
        return {"scores": self.layer(batch)}

elsewhere = sys.argv[1]
saving = ModelCheckpoint(elsewhere, "best", "score", every_n_epochs=50, enable_version_counter=False)
model, trainer = Evaluated(), make_trainer(callbacks=saving, min_epochs=90, check_val_every_n_epoch=50, logger=True)
trainer.fit(model, rows(), rows())
assert trainer.global_step == 4
trainer.test(model, rows(), ckpt_path="best")
scores = torch.cat([batch["scores"] for batch in trainer.predict(model, rows(1001))])
assert scores.shape == (1001, 2)
torch.save(scores, "out/predictions.pt")
assert torch.load("out/predictions.pt").shape == (1001, 2)
with sqlite3.connect(f"{elsewhere}/runs.db") as database:
    database.execute("create table runs (name)")
os.system(f"echo lost > {elsewhere}/notes.txt")
os.rename("out/old", "out/older")
os.replace("out/older", f"{elsewhere}/oldest")
assert os.listdir("out") == ["predictions.pt"] and open(f"{elsewhere}/oldest/log").read() == "mine"
shutil.rmtree(f"{elsewhere}/oldest")
"""


def test_it_runs_the_first_steps_of_each_stage_and_changes_no_file(tmp_path_factory, without_libtpu):
    elsewhere = tmp_path_factory.mktemp("with space, and comma")
    Path("out/old").mkdir(parents=True)
    for file in (elsewhere / "best.ckpt", elsewhere / "notes.txt", Path("out/predictions.pt"), Path("out/old/log")):
        file.write_text("mine")
    before = files_in(elsewhere), files_in("out")
    output, report = check("v3-8", MODEL + STAGES, elsewhere, steps=4, **without_libtpu)

    assert (files_in(elsewhere), files_in("out")) == before
    assert sorted(os.listdir()) == ["out", "report.json", "script.py"]
    stages = {stage["name"]: stage for stage in report["stages"]}
    steps = {name: stage["steps"] for name, stage in stages.items()}
    assert steps == {"fit": 4, "validation in fit": 1 + 4, "test": 4, "predict": 4}
    assert [stages["fit"]["step"][name] for name in ("graphs", "reads", "fallbacks")] == [1, 0, []]
    assert not any(stage["recompiling"] for stage in stages.values())
    assert f"{line_of('batch.sum().item()')}: 1 graph, 1 read" in output
    assert "8 cores of 16 GiB" in output
    assert "pip install '.[check]'" in output
    assert "compiles, and does not run" in output
    assert {graph["status"] for stage in stages.values() for graph in stage["graphs"]} == {"not compiled"}


SLOW = """
class Selecting(Model):
    def training_step(self, batch):
        chosen = batch[batch[:, 0] > 0]
        return self.layer(chosen).sum()

lengths = iter(range(3, 1000))
make_trainer(devices=1).fit(Model(), rows(collate_fn=lambda rows: torch.ones(4, next(lengths), 4)))
counts = iter(range(1, 1000))
positives = rows(collate_fn=lambda rows: (torch.arange(50) < next(counts)).float()[:, None].repeat(1, 4))
make_trainer(devices=1, accumulate_grad_batches=2).fit(Selecting(), positives)
assert "lightning" not in __import__("sys").modules
"""


def test_it_names_the_line_of_a_dynamic_shape_and_of_a_fallback(without_libtpu):
    source = MODEL.replace("import lightning", "import pytorch_lightning") + SLOW
    output, report = check("v5e-8", source, steps=5, **without_libtpu)
    padded, selecting = report["stages"]
    shapes = [[4, length, 4] for length in (5, 6, 7)]
    lines = [{"line": line_of("self.layer(batch)"), "shapes": shapes}]
    assert padded["recompiling"] == {"steps": 3, "of_steps": 3, "lines": lines}
    assert f"{line_of('self.layer(batch)')}: dynamic shape [4, 5, 4], [4, 6, 4], [4, 7, 4]" in output
    assert (selecting["name"], selecting["step"]["fallbacks"]) == ("fit (2)", ["aten::nonzero"] * 2)
    assert [entry["line"] for entry in selecting["recompiling"]["lines"]] == [line_of("chosen =")]
    assert f"{line_of('chosen =')}: 2 graphs, 2 reads, CPU fallback aten::nonzero" in output


FABRIC = """
def prepare(fabric):
    layer = torch.nn.Linear(4, 2)
    return *fabric.setup(layer, torch.optim.Adam(layer.parameters())), fabric.setup_dataloaders(rows())

def in_epochs(fabric):
    assert fabric.all_gather(torch.tensor([5.0])).tolist() == [[5.0]] * 32
    assert fabric.broadcast("own", src=31) == "own"
    model, optimizer, loader = prepare(fabric)
    for epoch in range(2):
        for index, batch in enumerate(loader):
            fabric.backward(model(batch).sum())
            if index % 2:
                optimizer.step()
        for batch in loader:
            model(batch).nonzero()
    return optimizer.state[model.weight]["step"].item()

def for_ever(fabric):
    model, optimizer, loader = prepare(fabric)
    batches = iter(loader)
    while True:
        fabric.backward(model(next(batches)).sum())
        optimizer.step()

assert L.Fabric(accelerator="tpu").launch(in_epochs) == 3 + 1
L.Fabric(accelerator="tpu").launch(for_ever)
fabric = L.Fabric(accelerator="tpu")
fabric.launch()
assert fabric.world_size == 32
for_ever(fabric)
"""


def test_fabric_on_a_pod(without_libtpu):
    output, report = check("v4-64", MODEL + FABRIC, steps=3, **without_libtpu)
    loops = [f"loop at {line_of(code).split()[0]}" for code in ("for index, batch", "for batch in")]
    steps = {stage["name"]: stage["steps"] for stage in report["stages"]}
    assert steps == {"fabric": 0, loops[0]: 4, loops[1]: 4, "fabric (2)": 3, "fabric (3)": 3}
    assert f"{line_of('.nonzero()')}: 1 graph, 1 read, CPU fallback aten::nonzero" in output
    assert "Fabric's code was ended after 3 steps" in output


FAILING = """
import fsspec, json, sys
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger

class Failing(Model):
    def test_step(self, batch):
        raise ValueError("the test step is broken")

fsspec.config.conf["s3"] = json.loads(sys.argv[1])
saving = ModelCheckpoint("s3://bucket", "best", enable_version_counter=False)
no_tracker = fsspec.config.conf["s3"]["endpoint_url"]  # it would refuse MLflow's requests
loggers = [CSVLogger("s3://bucket", "", ""), MLFlowLogger(tracking_uri=no_tracker, run_id="earlier")]
trainer = make_trainer(callbacks=saving, logger=loggers, log_every_n_steps=1)
trainer.fit(Failing(), rows())
trainer.test(dataloaders=rows(), ckpt_path="best")
"""


def test_a_failing_script_is_reported_and_its_bucket_is_unchanged(without_libtpu):
    store, files = start_store("s3"), {"bucket/best.ckpt": b"mine", "bucket/metrics.csv": b"step\n1\n"}
    store.pipe(files)
    options = json.dumps(fsspec.config.conf["s3"])
    variables = {**without_libtpu, "MLFLOW_DISABLE_TELEMETRY": "true"}
    output, report = check("v6e-8", MODEL + FAILING, options, status=2, steps=2, flags=["--allow-network"], **variables)
    assert "ValueError: the test step is broken" in output
    assert "The script failed with status 1" in report["verdict"]
    assert [(stage["name"], stage["steps"]) for stage in report["stages"]] == [("fit", 2), ("test", 0)]
    store.invalidate_cache()
    assert store.cat(store.find("bucket")) == files


def test_a_script_without_graphs_does_not_pass_and_may_be_allowed_to_write():
    output = run(CLI, "check", "v5e-8", "--allow-writes", "--", "touch", "made", status=2)
    assert "The script made no graph" in output
    assert Path("made").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_script_and_removes_the_scratch_folder(number):
    Path("scratch").mkdir()
    command = [CLI, "check", "v5e-8", "--", "sh", "-c", "sleep 600 & echo started; wait"]
    variables = {**os.environ, "TMPDIR": os.path.abspath("scratch")}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        assert "started\n" in process.stderr
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()  # which ends once no process holds it
    assert process.returncode == 128 + number
    assert not os.listdir("scratch")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("v7-8 -- true", "generations v2, v3, v4, v5e, v5p, v6e"),
        ("2x2 -- true", "such as v3-8"),
        ("v3-16 -- true", "Use one of v3-8, v3-32,"),
        ("v5e-8", "No command to run"),
        ("v5e-8 -- train.py", "Command not found: train.py"),
        ("v5e-8 --steps 0 -- true", "at least 1"),
        ("v5e-8 --json missing/report.json -- true", "in a folder that exists"),
    ],
)
def test_bad_input(words, message):
    output = run(CLI, "check", *words.split(), status=2)
    assert message in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("name", "mesh", "ranks", "local_ranks"),
    [
        ("v3-8", "2x2", 8, 8),
        ("v3-64", "4x8", 64, 8),
        ("v4-8", "2x2x1", 4, 4),
        ("v4-32", "2x2x4", 16, 4),
        ("v5litepod-8", "2x4", 8, 8),
        ("v2-8", "2x2", 8, 8),
        ("v5p-384", "4x4x12", 192, 4),
        ("v4-1536", "8x8x12", 768, 4),
        ("v5p-256", "4x4x8", 128, 4),
        ("v6e-1", "1x1", 1, 1),
        ("v6e-16", "4x4", 16, 4),
    ],
)
def test_names_of_slices(name, mesh, ranks, local_ranks):
    target = Target.parse(name)
    assert (target.mesh, target.world_size, target.local_size) == (mesh, ranks, local_ranks)


SHARDED = """
class Large(Model):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.Linear(4, 4096), *(torch.nn.Linear(4096, 4096) for _ in range(5)))

make_trainer(strategy="xla_spmd", enable_checkpointing=False).fit(Large(), rows())
"""


def test_a_sharded_model_counts_with_its_share_of_each_chip(without_libtpu):
    _, report = check("v5e-8", MODEL + SHARDED, steps=4, **without_libtpu)
    (stage,) = report["stages"]
    weights = 5 * 4096**2 * 4
    # With the gradients and two moments
    assert stage["memory_bytes"] == pytest.approx(4 * weights / 8, rel=0.05)
    assert (stage["step"]["graphs"], stage["recompiling"]) == (1, None)
