title: Profile one rank of each process on TPU v2 and v3
fork_only: true
needs: [supervised-launch]
symptom: "`PyTorchProfiler` fails with \"Can't disable Kineto profiler\"."
cause: Both ranks of a process start and stop its one profiler.
change: The second rank's profiler does nothing.
changelog:
  pytorch:
    - Fixed `PyTorchProfiler` failing on TPU v2 and v3
edits:
  pytorch/strategies/xla__profiler.py: [XLAStrategy.connect]
tests: [tests_pytorch/trainer/test_xla_profiling.py]
