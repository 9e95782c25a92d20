"""In a real Jupyter kernel, which is reached over unix sockets."""

import json
import os
import re
import sys
import tempfile

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from support.commands import CLI, ROOT, run


def execute(notebook):
    """Each code cell's output, as text."""
    with tempfile.TemporaryDirectory() as sockets:  # a short path, as sockets need
        os.environ.update(JUPYTER_RUNTIME_DIR=sockets, IPYTHONDIR=sockets)
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{sockets}/kernel"}})
        NotebookClient(notebook, config=config, timeout=120, allow_errors=True).execute()
    return ["".join(map(_text, cell.outputs)) for cell in notebook.cells if cell.cell_type == "code"]


def _text(output):
    if output.output_type == "error":
        return f"\nERROR {output.ename}: {output.evalue}\n"
    return output.get("text") or output.data.get("text/plain", "")


@pytest.mark.slow
@pytest.mark.emulated("v4-8")
def test_example_notebook():
    outputs = execute(nbformat.read(ROOT / "examples/digits.ipynb", as_version=4))
    assert not [output for output in outputs if "ERROR" in output]
    accuracy, right = re.search(r"Accuracy: (.*)%\nPredictions: 360, of which (.*)% are right", outputs[-1]).groups()
    assert accuracy == right
    assert float(accuracy) > 85


@pytest.mark.emulated("v5e-8")
def test_first_page_of_the_docs():
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/getting-started.md").read_text())
    (output,) = execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]))
    assert int(re.search(r"(\d+)% of 1797 rows are right", output)[1]) > 85, output


@pytest.mark.slow
@pytest.mark.emulated
def test_example_script():
    output = run(CLI, "emulate", "v3-8", "--", sys.executable, ROOT / "examples/digits.py")
    assert float(re.search(r"Accuracy: (.*)%", output)[1]) >= 90
    assert os.path.getsize(re.search(r"Metrics: (.*)", output)[1])
    assert "Predictions saved: 1797 of 1797, in order" in output


LATE_IMPORT = """
import os, signal, sys, torch
os.environ["LIGHTNING_TPU"] = "0"  # as if lightning-tpu had been installed after Lightning was loaded
import lightning as L
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.demos.boring_classes import BoringModel
del os.environ["LIGHTNING_TPU"], sys.modules["lightning_tpu"]
import lightning_tpu
KERNEL = os.getpid()
"""
DEFINE = """
class Model(BoringModel):
    def on_train_batch_start(self, batch, batch_idx):
        if self.trainer.max_epochs == -1 and self.global_step == 3 and self.trainer.is_global_zero:
            os.kill(KERNEL, signal.SIGINT)
"""
FIT = """
options = dict(logger=False, enable_model_summary=False)  # so that nothing is printed before the bar
model, trainer = Model(), L.Trainer(accelerator="tpu", max_epochs={epochs}, callbacks={bar}(), **options)
trainer.fit(model)
print("step", trainer.global_step)
"""
TOUCH = "import torch_xla; weights = torch.ones(1).to(torch_xla.device())"


PRINT_TO_A_BUSY_KERNEL = """
import os, signal, sys, time
import lightning as L
KERNEL = os.getpid()
signal.signal(signal.SIGUSR1, lambda *_: sys.stdout.pub_thread.schedule(lambda: time.sleep(2)))

def count(fabric):
    if fabric.is_global_zero:
        os.kill(KERNEL, signal.SIGUSR1)
        time.sleep(0.3)
        for number in range(50):
            print(number)

L.Fabric(accelerator="tpu").launch(count)
print("done")
"""


@pytest.mark.emulated("2x1")
def test_output_of_a_rank_arrives_in_order_and_within_its_cell():
    (output,) = execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PRINT_TO_A_BUSY_KERNEL)]))
    assert output.split() == [*map(str, range(50)), "done"]


@pytest.mark.emulated
def test_a_session_of_cells(monkeypatch):
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES", "local")  # as on Kaggle
    monkeypatch.setenv("CLOUD_TPU_TASK_ID", "0")
    fit = FIT.format(epochs=1, bar="TQDMProgressBar")
    evaluate = "trainer.test(model); print('rows', len(trainer.predict(model)))"
    interrupted, rich = FIT.format(epochs=-1, bar="TQDMProgressBar"), FIT.format(epochs=1, bar="RichProgressBar")
    cells = [LATE_IMPORT, DEFINE, fit, DEFINE, evaluate, fit, interrupted, rich, TOUCH, fit]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    _, _, first, _, evaluated, again, stopped, with_rich, _, refused = execute(notebook)

    for output in (first, again, with_rich):
        assert "step 16" in output, output
    assert first.count("Training:") == 1, first
    assert with_rich.count("Output()") == 1, with_rich
    assert "16/16" in json.dumps(notebook.metadata.widgets)
    assert "rows 64" in evaluated
    assert "Detected KeyboardInterrupt" in stopped
    assert re.search(r"ERROR RuntimeError: Runtime is already.*such as `weights`.*Restart the process", refused)
