title: Support `torch.utils.checkpoint` on XLA
fork_only: true
symptom: Activation checkpointing, Hugging Face's included, raises "module 'torch' has no attribute 'xla'".
cause: >-
  torch_xla registers no device module. With one alone, XLA would merge the recomputation with the first run and save no
  memory.
change: >-
  `torch.xla` saves and restores the device's generator, and the recomputation starts behind an optimization barrier.
changelog:
  fabric:
    - Fixed `torch.utils.checkpoint` failing on XLA
  pytorch:
    - Fixed `torch.utils.checkpoint` failing on XLA
edits:
  fabric/accelerators/xla__recomputation.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_recomputation.py]
