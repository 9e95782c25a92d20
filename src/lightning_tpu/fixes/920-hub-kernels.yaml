title: Let a pretrained model of transformers change its mode on XLA
fork_only: true
after: [micro-averages]
symptom: >-
  A model from `from_pretrained` raises "Unsupported device type 'xla'" in `train()` or `eval()`, so at the first
  validation.
cause: transformers asks the package `kernels` for layers on each change of mode, and that refuses the device's name.
change: Once an XLA device is set up, `kernels` accepts it, finds no kernel for it, and keeps the model's own layers.
changelog:
  fabric:
    - Fixed pretrained models of transformers raising in `train()` and `eval()` on XLA
edits:
  fabric/accelerators/xla__hub_kernels.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_hub_kernels.py]
