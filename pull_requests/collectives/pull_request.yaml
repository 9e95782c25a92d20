title: Make `all_gather` and reductions on XLA behave as they do with DDP
after: [broadcast]
symptom: >-
  `all_gather` concatenates where its docstring promises a new dimension, loses the other ranks' gradients, and hangs if
  one rank alone reads the result. `min` and `max` raise `ValueError`. Each reduction takes four graphs.
cause: They pass through to `xm.all_gather`, and to `xm.mesh_reduce`, which pickles through the host.
change: Both are built on the in-graph all-reduce, and start their graph before they return.
changelog:
  fabric:
    - Added the `min` and `max` reductions on XLA
    - Changed `all_gather` on XLA to give shape `(world_size, ...)`, and the gradients of all ranks
  pytorch:
    - Added the `min` and `max` reductions on XLA
    - Changed `all_gather` on XLA to give shape `(world_size, ...)`, and the gradients of all ranks
behaviour:
  - "`all_gather` gives shape `(world_size, ...)`. Add `.flatten(0, 1)` for the concatenation that it gave."
  - With `sync_grads=True`, a tensor gets the sum of all ranks' gradients.
  - A reduction returns its result on the device of its input, where that was always the CPU.
edits:
  fabric/strategies/xla.py: [XLAStrategy.all_gather, XLAStrategy.all_reduce]
  fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.all_gather, XLAFSDPStrategy.all_reduce]
  pytorch/strategies/xla.py: [XLAStrategy.reduce, XLAStrategy.reduce_boolean_decision, XLAStrategy.all_gather]
tests:
  tests_fabric/strategies/test_xla_collectives.py:
    - test_all_gather_adds_a_dimension
    - test_one_rank_can_read_a_result_alone
  tests_pytorch/strategies/test_xla_collectives.py: [test_logged_reductions]
replaces_tests:
  tests_fabric/strategies/test_xla.py: [test_tpu_reduce, test_tpu_all_gather]
