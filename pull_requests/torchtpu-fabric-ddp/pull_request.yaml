title: Run Fabric on several TPU chips through TorchTPU
after: [torchtpu-fabric, collectives]
backend: torchtpu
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
  fabric/connector.py: [_Connector._init_strategy]
tests:
  tests_fabric/strategies/test_torchtpu_ddp.py:
    - test_two_ranks_train_as_a_cpu_does
    - test_the_real_group_serves_a_world_of_one
