title: Broadcast any object exactly on XLA
symptom: >-
  `broadcast` hangs or raises when the ranks' objects differ in size, can't send a `Path` or an array, changes its
  input, and spreads a receiver's NaN to every rank. The initial broadcast of weights does the last too.
  `XLAFSDPStrategy` broadcasts a `Path`, and so can neither save nor load.
cause: It assumes pickles of equal length, loads with `weights_only`, and multiplies by zero before it sums.
change: >-
  The source sends a length and then blocks of integers in three fixed sizes, and receivers contribute zeros. FSDP ranks
  wait for each other before they write, so that none finds another's shard in the folder and refuses it.
changelog:
  fabric:
    - Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
  pytorch:
    - Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
behaviour:
  - "`broadcast` keeps a scalar tensor's shape, where it gave shape `(1,)`, and leaves its input alone."
edits:
  fabric/strategies/xla.py: [XLAStrategy.setup_module, XLAStrategy.broadcast]
  fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.broadcast, XLAFSDPStrategy._save_checkpoint_shard]
  pytorch/strategies/xla.py: [XLAStrategy._setup_model, XLAStrategy.broadcast]
tests:
  tests_fabric/strategies/test_xla_broadcast.py:
    - test_broadcast_objects_of_any_size
    - test_broadcast_tensors_bit_for_bit
    - test_initial_weights_ignore_the_receivers
    - test_broadcast_from_a_missing_rank
  tests_fabric/strategies/test_xla_fsdp_checkpoints.py: [test_sharded_checkpoint_saves_and_loads]
  tests_pytorch/strategies/test_xla_broadcast.py: [test_receivers_get_exactly_what_rank_zero_has]
