title: Warn of steps that keep compiling on TorchTPU
part_of: torchtpu
backend: torchtpu
fork_only: true
needs:
  - torchtpu-fabric
  - torchtpu-trainer
after:
  - slowness-warnings
symptom: A job with dynamic padding compiles on most steps, and nothing says so.
cause: TorchTPU only counts its compilations.
change: Rank 0 compares that count with the batches' shapes, as on XLA.
changelog:
  fabric:
    - Added a warning on TorchTPU for steps that keep compiling
  pytorch:
    - Added a warning on TorchTPU for steps that keep compiling
edits:
  fabric/connector__torchtpu_slowness.py:
    - _Connector._init_strategy
  pytorch/trainer/connectors/accelerator_connector__torchtpu_slowness.py:
    - _AcceleratorConnector._init_strategy
tests:
  - tests_pytorch/strategies/test_torchtpu_layers.py::test_steps_that_keep_compiling_are_named
