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


SAVED_AS = {
    "semicolons": b"text;label\nwell, yes;a\nno;b\n",
    "tabs, in UTF-16": "text\tlabel\r\nwell, yes\ta\r\nno\tb\r\n".encode("utf-16"),
    "upper case": b'Label, TEXT\na, "well, yes"\nb, no\n',
    "title and empty rows": b'Texts, by label;;\n;;\ntext;label;\n"well, yes";a;\n;;\n\nno;b\n',
    "two files joined": b'text,label\n"well, yes",a\ntext,label\nno,b',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_rows(example, form):
    Path("rows.csv").write_bytes(SAVED_AS[form])
    rows = example.read_rows("rows.csv", ["text", "label"])
    assert rows == [{"text": "well, yes", "label": "a"}, {"text": "no", "label": "b"}]


@pytest.mark.usefixtures("_downloaded")
def test_labels_that_differ_in_case_are_one_class(example):
    Path("rows.csv").write_text("text,label\na,Spam\nb,spam\nc,spam\nd,HAM.\ne,ham\n")
    labels = example.labels_of(example.read_rows("rows.csv", ["text", "label"]))
    (texts := example.Texts("rows.csv")).encode(ENCODER, labels)
    assert (labels, [row["label"] for row in texts.rows]) == (["ham", "spam"], [1, 1, 1, 0, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Can't read rows.csv: No such file"),
        (b"", "no header that names 'text' and 'label'"),
        (b"yes;a\nno;b\n", "no header that names 'text' and 'label'"),
        (b"text,label,Label\nyes,a,b\n", "names the column 'label' twice"),
        (b"text,label\n", "has no rows"),
        (b"text,label\nyes,a\nwell, no,b\n", "Line 3 of rows.csv has 3 values, not 2"),
        (b"text,label\nyes,a\n\nno, \n", "Line 4 of rows.csv has no label"),
        (b'text,label\n"yes,a\nno,b\n', "is not valid CSV"),
        (b"text,label\ncaf\xe9,a\n", "is not UTF-8"),
        (b"text,label\nyes,a\nno,A\n", "at least two labels"),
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
