title: Take `grad_norm` within the step's graph on XLA
fork_only: true
after: [gradient-clipping, process-group]
loses: the right value of `grad_norm(module, "inf")`
symptom: '`grad_norm` takes a graph and a blocking read for each parameter. With `"inf"`, every norm is 1.'
cause: It builds the total on the CPU, from one norm at a time, and torch_xla's `Tensor.norm` is wrong for infinity.
change: >-
  On XLA it uses `vector_norm`, and the total stays on the device. A read of any norm starts the step's graph first.
changelog:
  pytorch:
    - Fixed `grad_norm` costing an XLA graph and a blocking read for each parameter, and giving 1 for `"inf"`
behaviour:
  - On XLA, the total of `grad_norm` is on the device, as the other norms are.
edits:
  pytorch/strategies/xla__norms.py: [XLAStrategy.optimizer_step]
  pytorch/utilities/grads__xla.py: [grad_norm]
tests: [tests_pytorch/trainer/test_xla_grad_norm.py]
