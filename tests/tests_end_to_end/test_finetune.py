"""examples/finetune.py, with the real pretrained model cut to one layer."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

from support.commands import ROOT
from support.downloads import download
from tests_pytorch.helpers.xla import read_rows, world_size

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        patch.setattr(sys, "argv", ["finetune.py"])
        yield importlib.import_module("finetune")


@pytest.fixture(scope="module")
def _downloaded():
    download(ENCODER)


@pytest.mark.tpu("2x1")
@pytest.mark.usefixtures("_downloaded")
def test_it_trains_resumes_and_predicts(example):
    def command(*arguments, accelerator="tpu"):
        options = [f"--trainer.accelerator={accelerator}", "--trainer.num_sanity_val_steps=0", "--data.length=16"]
        return example.main([*arguments, *options, f"--data.batch_size={48 // world_size()}"])

    optimizer = ["--optimizer=Adam", "--optimizer.lr=0.002"]
    first = command("fit", "--model.layers=1", "--trainer.max_epochs=1", *optimizer).trainer
    assert (first.num_devices, first.global_step) == (world_size(), 4)
    pretrained = example.Classifier(layers=1, labels=["a", "b"]).encoder.encoder.layer[0].output.dense.weight
    (layer,) = first.lightning_module.encoder.encoder.layer
    assert 0.002 < (layer.output.dense.weight - pretrained).abs().max() < 0.01  # four steps of Adam

    resume = f"--ckpt_path={first.checkpoint_callback.best_model_path}"
    second = command("fit", resume, "--trainer.max_epochs=2", *optimizer).trainer
    assert second.fit_loop.epoch_progress.total.completed == 2
    assert second.callback_metrics["accuracy"] > 0.9
    path = second.checkpoint_callback.best_model_path
    assert {int(state["step"]) for state in torch.load(path)["optimizer_states"][0]["state"].values()} == {8}

    rows = example.read_rows(None, [])[::7]  # which the cores can't share evenly
    Path("texts.csv").write_text("\n".join(["text", *(row["text"] for row in rows)]))
    results = []
    for accelerator in ("tpu", "cpu"):
        trainer = command("predict", f"--ckpt_path={path}", "--data.file=texts.csv", accelerator=accelerator).trainer
        results.append(read_rows(Path(trainer.log_dir, "predictions.csv")))
    ours, expected = results
    assert [row["text"] for row in ours] == [row["text"] for row in rows]
    assert sum(row["label"] == right["label"] for row, right in zip(ours, rows)) > 0.9 * len(rows)
    assert [float(row["confidence"]) for row in ours] == pytest.approx(
        [float(row["confidence"]) for row in expected], abs=1e-2
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Can't read rows.csv: No such file"),
        (b"", "must name one column 'text'"),
        (b"text;label\nyes;a\n", r"must name one column 'text'. It names \['text;label'\]"),
        (b"text,label,label\nyes,a,b\n", "must name one column 'label'"),
        (b"text,label\n", "has no rows"),
        (b"text,label\nyes,a\nwell, no,b\n", "Line 3 of rows.csv has 3 values, not 2"),
        (b"text,label\nyes,a\n\nno, \n", "Line 4 of rows.csv has no label"),
        (b'text,label\n"yes,a\nno,b\n', "is not valid CSV"),
        (b"text,label\ncaf\xe9,a\n", "is not UTF-8"),
        (b"text,label\nyes,a\nno,a\n", "at least two labels"),
    ],
)
def test_a_bad_file_is_named(example, content, message):
    if content is not None:
        Path("rows.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        example.main(["fit", "--data.file=rows.csv"])


@pytest.mark.usefixtures("_downloaded")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict"], "needs a trained model"),
        (["predict", "--ckpt_path=missing.ckpt"], "no checkpoint at missing.ckpt"),
        (["fit", "--model.layers=7"], "must be from 1 to 6"),
        (["fit", "--model.layers=1", "--model.labels=[a, c]"], r"and not \['b'\]"),
        (["fit", "--model.layers=1"], "at least 5 rows"),
    ],
)
def test_a_bad_command_is_named(example, arguments, message):
    Path("rows.csv").write_text("\ufefftext,label\nyes,a\nno,b\n")  # with the mark that spreadsheets put first
    with pytest.raises(SystemExit, match=message):
        example.main([*arguments, "--data.file=rows.csv", "--trainer.accelerator=cpu"])
