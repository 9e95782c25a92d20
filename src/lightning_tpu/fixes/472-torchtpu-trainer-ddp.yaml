title: Run the Trainer on several TPU chips through TorchTPU
part_of: torchtpu
backend: torchtpu
needs:
  - torchtpu-trainer
after:
  - torchtpu-fabric-ddp
symptom: On several chips, TorchTPU aborts or runs each process alone, and DDP opens a CUDA stream.
cause: >-
  Its runtime reads seven variables when it starts, of which Lightning's launchers set four. Its group takes no CPU
  tensor.
change: >-
  A DDP strategy sets them before the runtime starts, and makes TorchTPU's group. Objects and barriers go through
  a gloo group. A parameter without a gradient is named before the optimizer steps.
changelog:
  pytorch:
    - Added experimental support for DDP through TorchTPU
edits:
  pytorch/trainer/connectors/accelerator_connector__torchtpu_ddp.py:
    - _AcceleratorConnector._init_strategy
tests:
  - tests_pytorch/strategies/test_torchtpu_ddp.py
