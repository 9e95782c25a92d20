title: Apply all of lightning-tpu's fixes for TPUs
issues: [19035, 18131, 11417, 20891, 20665, 20244, 18775, 18564, 18172, 17927, 15743, 13209, 7755, 3058]
symptom: >-
  On several TPU cores, a script can hang without a word, or lose logs, weights and predictions. Ordinary steps take
  many graphs, and with TorchTPU the TPU is not used.
cause: >-
  The XLA launcher neither watches over its workers nor brings their state back. The strategies leave what DDP does to
  torch_xla's helpers, and other libraries know nothing of its ranks.
change: >-
  A supervised launcher runs both runtimes. The XLA strategies average, gather and load data as DDP does, within one
  graph for a step. TorchTPU and torch_xla's SPMD mode get strategies. Other libraries are patched where they must be,
  and operators that a runtime gets wrong are replaced.
behaviour:
  - Those that the changelog of lightning-tpu lists for a user of stock Lightning.
changelog:
  fabric:
    - Added `XLASPMDStrategy`, `XLACheckpointIO(sharded=True)`, `precision='bf16-mixed'` on XLA, and support for TorchTPU
    - Changed collectives, gradient averaging, buffers and true half precision on XLA to behave as with DDP
    - Fixed hangs, lost errors and lost state in launches on a TPU, and files that a kill left truncated
  pytorch:
    - >-
      Added `XLASPMDStrategy`, `BasePredictionWriter(gather=...)`, `XLAStrategy(pad_eval=...)`,
      `precision='bf16-mixed'` on XLA, and support for TorchTPU
    - Changed collectives, gradient averaging, buffers and true half precision on XLA to behave as with DDP
    - Changed batches, logged values and evaluation on several TPU cores to be those of one device
    - Changed `fit` on a TPU to save on SIGTERM, and to resume at the next batch
    - Changed prediction on several TPU cores to gather all predictions, for writers and for `Trainer.predict`
    - Fixed hangs, and lost logs, weights and state in launches on a TPU, and `self.log` costing XLA graphs
docs:
  source-fabric/api/fabric_args.rst: |
    On a TPU host, ``strategy="xla_spmd"`` shards parameters, gradients and optimizer state over all chips. The script
    sees one device, so its batch size is the global one.
  source-pytorch/accelerators/tpu_intermediate.rst: |
    --------------------
    One device's results
    --------------------
    The cores are dealt the batches of one device, logged values cover all cores, and evaluation counts each row once.
    ``Trainer(strategy=XLAStrategy(pad_eval=True))`` evaluates as DDP does, with a few rows repeated.
  source-pytorch/accelerators/tpu_advanced.rst: |
    Models larger than one chip
    ---------------------------
    ``Trainer(accelerator="tpu", strategy="xla_spmd")`` shards parameters, gradients and optimizer state over the chips of
    one host. The module sees one device: the batch size is global, and metrics need no syncing.
# They expect `strategy="ddp"` to be refused on a TPU
removes_tests:
  tests_fabric/test_connector.py: [test_unsupported_tpu_choice]
  tests_pytorch/accelerators/test_xla.py: [test_strategy_choice_tpu_str_ddp_spawn, test_tpu_invalid_raises]
  tests_pytorch/trainer/connectors/test_accelerator_connector.py: [test_unsupported_tpu_choice]
