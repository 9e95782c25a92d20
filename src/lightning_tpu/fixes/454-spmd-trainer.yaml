title: Shard a model over a TPU host with `Trainer(strategy="xla_spmd")`
part_of: spmd
issues: [13209, 18564]
needs: [spmd-fabric]
symptom: The Trainer refuses every sharded strategy on a TPU, so a model must fit on one chip.
cause: No strategy uses torch_xla's SPMD mode.
change: >-
  `XLASPMDStrategy` shards as Fabric's does. A module that `configure_model` builds is initialized on the host. Asking for
  FSDP on a TPU names this strategy.
changelog:
  pytorch:
    - Added `XLASPMDStrategy`, which shards a model over the chips of a TPU host
docs:
  source-pytorch/accelerators/tpu_advanced.rst: |
    Models larger than one chip
    ---------------------------

    ``Trainer(accelerator="tpu", strategy="xla_spmd")`` shards parameters, gradients and optimizer state over the chips of
    one host. The module sees one device: the batch size is global, and metrics need no syncing.
edits:
  pytorch/trainer/connectors/accelerator_connector__xla_spmd.py: [_AcceleratorConnector._check_config_and_set_final_flags]
strategies:
  pytorch/strategies/xla_spmd.py: XLASPMDStrategy
tests: [tests_pytorch/strategies/test_xla_spmd.py]
