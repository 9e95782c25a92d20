title: Run optimizers with `fused=True` on XLA
after: [keep-parameters, gradient-clipping]
symptom: "`AdamW(fused=True)`, which runs on a CPU or GPU, raises in its first step."
cause: PyTorch has no fused kernels for XLA, whose compiler fuses the update by itself.
change: The option is off during each step, and one line says so. The optimizer and its checkpoints keep it.
changelog:
  fabric:
    - Added support for optimizers with `fused=True` on XLA
  pytorch:
    - Added support for optimizers with `fused=True` on XLA
edits:
  fabric/plugins/precision/xla__fused.py: [XLAPrecision.optimizer_step]
  fabric/strategies/xla_fsdp__fused.py: [XLAFSDPStrategy.optimizer_step]
  pytorch/plugins/precision/xla__fused.py: [XLAPrecision.optimizer_step]
tests: [tests_fabric/plugins/precision/test_xla_fused.py, tests_pytorch/plugins/precision/test_xla_fused.py]
