title: Don't average gradients again after Lightning has clipped them on XLA
needs: [gradient-clipping]
symptom: A step with gradient clipping runs two all-reduces, and a third if Fabric checks the norm.
cause: The step averages every gradient that has changed since the backward, and reading the norm runs the graph.
change: Clipping is the same on all ranks, so its result counts as averaged. The graph starts before the norm is read.
changelog:
  fabric:
    - Fixed gradient clipping costing further all-reduces on XLA
  pytorch:
    - Fixed gradient clipping costing a further all-reduce on XLA
edits:
  fabric/strategies/xla__gradients.py: [XLAStrategy.clip_gradients_norm, XLAStrategy.clip_gradients_value]
  pytorch/plugins/precision/xla.py: [XLAPrecision.clip_gradients]
tests: [tests_fabric/utilities/test_xla_gradients.py::test_clipping_acts_on_the_averaged_gradient]
