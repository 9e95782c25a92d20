title: Clip the averaged gradient on XLA in manual optimization and Fabric
symptom: Clipping to 0.1 gives an update of norm 0.06, because each rank clips its own gradient.
cause: Gradients are averaged only in `optimizer.step()`.
change: They are averaged after `backward`, as with DDP, and the step averages only those that have changed since.
changelog:
  fabric:
    - Changed `backward` on XLA to average gradients, so that they are clipped after that, as with DDP
  pytorch:
    - Changed `manual_backward` on XLA to average gradients, so that they are clipped after that, as with DDP
behaviour:
  - In Fabric and manual optimization, each `backward` averages gradients. `no_backward_sync` now skips that on XLA.
edits:
  fabric/fabric.py: [Fabric.no_backward_sync]
  fabric/plugins/precision/xla.py: [XLAPrecision.optimizer_step]
  fabric/strategies/xla__gradients.py:
    - XLAStrategy.__init__
    - XLAStrategy.setup_optimizer
    - XLAStrategy.clip_gradients_norm
    - XLAStrategy.clip_gradients_value
  pytorch/plugins/precision/xla.py:
    - XLAPrecision.post_backward
    - XLAPrecision.clip_gradients
    - XLAPrecision._xla_wrap_closure
  pytorch/strategies/xla__gradients.py: [XLAStrategy.block_backward_sync]
tests: [tests_fabric/utilities/test_xla_gradients.py, tests_pytorch/trainer/test_xla_gradients.py]
