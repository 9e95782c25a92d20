"""A sharded model against one CPU device. ``EXAMPLES=100`` searches further than CI does."""

import pickle
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from lightning.pytorch import strategies
from lightning_tpu.isolation import run_in_fork
from support.properties import job_settings
from tests_fabric.helpers.shards import RULES
from tests_pytorch.helpers.shards import LanguageModel, sentences
from tests_pytorch.helpers.xla import cpu_trainer, tpu_trainer

TENSOR_SIZES = st.sampled_from([1, 2, 4, 8])


@pytest.mark.emulated("v5e-8")
@pytest.mark.time_limit(3600)
def test_shards_give_what_one_device_gives():
    @job_settings(examples=5)
    @given(
        meshes=st.tuples(TENSOR_SIZES, TENSOR_SIZES),
        kind=st.sampled_from(["full", "sharded"]),
        rows=st.integers(1, 40),
        batch_size=st.integers(4, 16),
        accumulation=st.integers(1, 3),
        clipping=st.sampled_from([None, 0.1, 2.0]),
        tied=st.booleans(),
    )
    @example((1, 4), "sharded", 21, 8, 2, 0.1, True)
    def check(meshes, kind, rows, batch_size, accumulation, clipping, tied):
        loader, options = sentences(rows, batch_size), {"accumulate_grad_batches": accumulation}
        options["gradient_clip_val"] = clipping

        def outcome(trainer, **resuming):
            trainer.fit(model := LanguageModel(tied), loader, **resuming)
            return model.state_dict(), trainer.predict(model, loader)

        def on_cpu():
            Path("expected").write_bytes(pickle.dumps(outcome(cpu_trainer(".", max_epochs=2, **options))))

        first, second = (strategies.XLASPMDStrategy(size, RULES, kind) for size in meshes)
        with tempfile.TemporaryDirectory() as folder:
            trainer = tpu_trainer(folder, strategy=first, max_epochs=1, **options)
            trainer.fit(model := LanguageModel(tied), loader)
            trainer.save_checkpoint(path := f"{folder}/a.ckpt")
            ours = outcome(tpu_trainer(folder, strategy=second, max_epochs=2, **options), ckpt_path=path)
        assert run_in_fork(on_cpu, 120) is None
        assert (model.decoder.head.weight is model.decoder.embedding.weight) == tied
        torch.testing.assert_close(ours, pickle.loads(Path("expected").read_bytes()), atol=1e-4, rtol=0)

    check()
