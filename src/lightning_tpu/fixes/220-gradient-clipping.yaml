title: Average a module's gradients after each backward on XLA, as DDP does
after: [thread-rank, trained-weights]
symptom: >-
  Clipping to 0.1 gives an update of norm 0.06, because each rank clips its own gradient. Replicas drift apart if
  weights are updated by hand, or if ranks use different parameters.
cause: Gradients are averaged only in `optimizer.step()`, and paired by their position among those that exist.
change: >-
  All of a module's gradients are averaged after `backward`, before any hook, with zeros for those that a rank lacks.
  The step averages again only if they have changed since.
changelog:
  fabric:
    - Changed `backward` on XLA to average the module's gradients by parameter, before they are clipped, as with DDP
  pytorch:
    - Changed `backward` on XLA to average the module's gradients by parameter, before any hook sees them, as with DDP
behaviour:
  - Each `backward` averages gradients, unless they accumulate. `no_backward_sync` now skips that on XLA.
  - A step in which a trainable parameter gets no gradient reads from the device whether another rank has one.
edits:
  fabric/fabric.py: [Fabric.no_backward_sync]
  fabric/plugins/precision/xla.py: [XLAPrecision.optimizer_step]
  fabric/strategies/xla__gradients.py:
    - XLAStrategy.__init__
    - XLAStrategy._after_backward
    - XLAStrategy.setup_module
    - XLAStrategy.setup_optimizer
  pytorch/plugins/precision/xla.py:
    - XLAPrecision._has_just_averaged
    - XLAPrecision.post_backward
    - XLAPrecision._xla_wrap_closure
  pytorch/strategies/xla__gradients.py: [XLAStrategy.block_backward_sync, XLAStrategy._weight_owners]
tests: [tests_fabric/utilities/test_xla_gradients.py, tests_pytorch/trainer/test_xla_gradients.py]
