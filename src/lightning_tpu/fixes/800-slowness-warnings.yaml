title: Warn of steps that keep compiling, reading or falling back to the CPU on XLA
fork_only: true
after: [graph-per-batch, thread-rank, batch-objects]
symptom: A job with dynamic padding compiles on most steps, or one line stalls the device on each, and nothing says so.
cause: torch_xla only counts compilations, reads and fallbacks, and knows nothing of steps or batches.
change: >-
  The loops tell the strategy where steps begin. On XLA, rank 0 compares the count of compilations with the batches'
  shapes, and on a few steps records the lines that take tensors to the host.
changelog:
  fabric:
    - Added warnings on XLA for steps that keep compiling, and for a CPU fallback or a blocking read on every step
  pytorch:
    - Added warnings on XLA for steps that keep compiling, and for a CPU fallback or a blocking read on every step
edits:
  fabric/fabric__slowness.py: [Fabric._setup_dataloader]
  fabric/wrappers__slowness.py: [_FabricModule.forward]
  fabric/strategies/strategy__slowness.py: [Strategy._step_watch]
  fabric/strategies/single_xla__slowness.py: [SingleDeviceXLAStrategy._step_watch]
  fabric/strategies/xla__slowness.py: [XLAStrategy._step_watch]
  fabric/strategies/xla_fsdp__slowness.py: [XLAFSDPStrategy._step_watch]
  pytorch/strategies/strategy__slowness.py: [Strategy._step_watch]
  pytorch/strategies/single_xla__slowness.py: [SingleDeviceXLAStrategy._step_watch]
  pytorch/strategies/xla__slowness.py: [XLAStrategy._step_watch]
  pytorch/trainer/call__slowness.py: [_call_callback_hooks]
tests:
  - tests_fabric/utilities/test_xla_slowness.py
  - tests_pytorch/trainer/test_xla_slowness.py
