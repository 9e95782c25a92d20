title: Release the GIL while a tensor is read as a number on TPU v2 and v3
fork_only: true
needs: [thread-rank]
after: [supervised-launch]
symptom: "`weight.add_(gradient, alpha=tensor)` hangs if the tensor depends on the averaged gradients."
cause: PyTorch holds the GIL during that read, so the other rank of the process never reaches the all-reduce.
change: Where ranks share a process, such a read goes through an operator call that releases it.
changelog:
  fabric:
    - Fixed a hang on TPU v2 and v3 when a tensor that depends on a collective is passed for a number
  pytorch:
    - Fixed a hang on TPU v2 and v3 when a tensor that depends on a collective is passed for a number
edits:
  fabric/strategies/xla__scalars.py: [XLAStrategy.setup_environment]
  pytorch/strategies/xla__scalars.py: [XLAStrategy.setup_environment]
tests: [tests_pytorch/trainer/test_xla_scalars.py]
