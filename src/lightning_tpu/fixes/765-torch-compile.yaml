title: Skip `torch.compile` where it can't serve XLA
fork_only: true
after: [thread-rank]
symptom: >-
  A model with the default `torch.compile` fails on a TPU. On v2 and v3, any backend can fail with "Metric(s) have
  already been set".
cause: Inductor has no code for TPUs, and TorchDynamo keeps its state for the whole process.
change: Those functions run as they were written, with one line of information. XLA compiles each step anyway.
changelog:
  fabric:
    - Fixed the default `torch.compile` failing on XLA, where it is now skipped
  pytorch:
    - Fixed the default `torch.compile` failing on XLA, where it is now skipped
edits:
  fabric/accelerators/xla__compilation.py: [XLAAccelerator.setup_device]
tests: [tests_pytorch/models/test_xla_compile.py]
