title: Sync batch normalization over the XLA ranks
part_of: module-state
fork_only: true
after: [keep-parameters, collectives, thread-inheritance]
symptom: "`sync_batchnorm=True` and `SyncBatchNorm` use each rank's own statistics."
cause: PyTorch syncs them only on GPUs.
change: In the workers, those layers gather their statistics in the graph.
changelog:
  fabric:
    - Fixed `SyncBatchNorm` not syncing on XLA
  pytorch:
    - Fixed `sync_batchnorm=True` being ignored on XLA
edits:
  fabric/accelerators/xla__batchnorm.py: [XLAAccelerator.setup_device]
  pytorch/strategies/xla__batchnorm.py: [XLAStrategy.model_to_device]
tests:
  - tests_fabric/utilities/test_xla_module.py::test_sync_batch_norm
  - tests_pytorch/models/test_xla_module_state.py::test_sync_batchnorm
