title: Hold each gradient once on an XLA device
fork_only: true
needs: [gradient-clipping]
symptom: A model of linear layers takes five times its size on the device with Adam, where four would do.
cause: Such a layer's gradient is a view. On XLA a view has its own memory, and the graph returns its base too.
change: Before the step's graph starts, a large gradient that shares its base with nothing becomes its own base.
changelog:
  fabric:
    - Fixed the gradients of linear layers taking twice their size on XLA devices
  pytorch:
    - Fixed the gradients of linear layers taking twice their size on XLA devices
edits:
  fabric/plugins/precision/xla__gradient_copies.py: [XLAPrecision.optimizer_step]
  pytorch/plugins/precision/xla__gradient_copies.py: [XLAPrecision.post_backward]
tests: [tests_pytorch/plugins/precision/test_xla_gradient_copies.py]
