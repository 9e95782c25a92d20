title: Keep tied weights tied on XLA, and sync batch normalization
needs: [collectives, atomic-checkpoints]
symptom: >-
  Fabric, teardown on one device and `WeightAveraging` untie weights. An optimizer that was built before the move keeps
  the CPU parameters, so nothing trains. `sync_batchnorm=True` and `SyncBatchNorm` use each rank's own statistics.
cause: Moving a module to or from XLA makes a new parameter for each use, and PyTorch syncs only on GPUs.
change: Each parameter stays the same object through a move, and batch statistics are gathered in the graph.
changelog:
  fabric:
    - Fixed tied weights coming apart on XLA, and `SyncBatchNorm` not syncing there
  pytorch:
    - Fixed tied weights coming apart on XLA, and `sync_batchnorm=True` being ignored there
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.module_to_device]
  fabric/strategies/xla.py: [XLAStrategy.module_to_device]
  pytorch/callbacks/weight_averaging.py: [WeightAveraging.setup]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.model_to_device, SingleDeviceXLAStrategy.teardown]
  pytorch/strategies/xla.py: [XLAStrategy.model_to_device]
tests:
  - tests_fabric/utilities/test_xla_module.py
  - tests_pytorch/models/test_xla_early_optimizer.py
  - tests_pytorch/models/test_xla_module_state.py
