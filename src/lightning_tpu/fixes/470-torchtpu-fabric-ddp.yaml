title: Run Fabric on several TPU chips through TorchTPU
part_of: torchtpu
backend: torchtpu
needs:
  - torchtpu-fabric
after:
  - broadcast
  - checkpoint-plugins
symptom: On several chips, TorchTPU aborts or runs each process alone, and DDP opens a CUDA stream.
cause: >-
  Its runtime reads seven variables when it starts, of which Lightning's launchers set four. Its group takes no CPU
  tensor.
change: >-
  A DDP strategy sets them before the runtime starts, and makes TorchTPU's group. Objects and barriers go through
  a gloo group.
changelog:
  fabric:
    - Added experimental support for DDP through TorchTPU
edits:
  fabric/connector__torchtpu_ddp.py:
    - _Connector._init_strategy
tests:
  - tests_fabric/strategies/test_torchtpu_ddp.py
