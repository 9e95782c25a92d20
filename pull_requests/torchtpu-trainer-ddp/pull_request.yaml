title: Run the Trainer on several TPU chips through TorchTPU
after: [torchtpu-trainer, torchtpu-fabric-ddp]
backend: torchtpu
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
  pytorch/trainer/connectors/accelerator_connector.py: [_AcceleratorConnector._init_strategy]
tests:
  tests_pytorch/strategies/test_torchtpu_ddp.py:
    - test_two_ranks_train_as_a_cpu_does
    - test_the_real_group_trains_in_a_world_of_one
  tests_pytorch/strategies/test_torchtpu_unused.py: [test_an_unused_parameter_is_named_or_allowed]
