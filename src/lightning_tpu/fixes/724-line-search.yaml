title: Give LBFGS the loss of all XLA ranks
fork_only: true
needs: [gradient-clipping]
after: [supervised-launch]
symptom: LBFGS hangs, or its replicas drift apart.
cause: Each rank searches by its own loss, and so calls the closure another number of times.
change: An optimizer that needs a closure gets the mean loss from it.
changelog:
  fabric:
    - Fixed LBFGS searching by the loss of a single XLA rank
  pytorch:
    - Fixed LBFGS searching by the loss of a single XLA rank
edits:
  fabric/plugins/precision/xla__line_search.py: [XLAPrecision.optimizer_step]
  pytorch/plugins/precision/xla__line_search.py: [XLAPrecision._wrap_closure]
tests: [tests_pytorch/trainer/test_xla_line_search.py]
