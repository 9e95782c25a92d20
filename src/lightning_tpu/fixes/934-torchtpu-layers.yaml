title: Make checkpointed dropout and `SyncBatchNorm` right on TorchTPU
part_of: torchtpu
backend: torchtpu
fork_only: true
needs:
  - torchtpu-fabric
  - torchtpu-trainer
after:
  - torchtpu-fabric-ddp
  - sync-batchnorm
loses: right gradients of dropout under activation checkpointing, with TorchTPU
symptom: Under activation checkpointing, dropout gives wrong gradients. `sync_batchnorm=True` raises.
cause: >-
  PyTorch restores the generator only of a device that says that it is initialized. TorchTPU lacks the synced layer's
  operators.
change: The device says so, and the layer combines its statistics from plain operations.
changelog:
  fabric:
    - Fixed activation checkpointing and `SyncBatchNorm` on TorchTPU
  pytorch:
    - Fixed activation checkpointing and `SyncBatchNorm` on TorchTPU
edits:
  fabric/connector__torchtpu_patches.py:
    - _Connector._init_strategy
  pytorch/trainer/connectors/accelerator_connector__torchtpu_patches.py:
    - _AcceleratorConnector._init_strategy
tests:
  - tests_pytorch/strategies/test_torchtpu_layers.py
