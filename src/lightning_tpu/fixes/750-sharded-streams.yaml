title: Add `XLAStrategy(sharded_streams=...)`, and say when it is guessed
fork_only: true
needs: [batch-objects, exact-evaluation, deal-batches, prediction-sockets]
symptom: >-
  Prediction drops the rows of a sharded iterable whose parts are equal, and repeats those of an unsharded one whose
  rows carry fresh ids. All ranks can train on the same batches without a word.
cause: Whether an iterable is sharded can only be guessed from its batches.
change: >-
  The strategy or the dataset can say so, and the batches of an unsharded one are then dealt out. Otherwise prediction
  says what it has guessed, and training compares the ranks' first batches.
changelog:
  fabric:
    - Added `XLAStrategy(sharded_streams=...)`, and a warning when all ranks train on the same first batch
  pytorch:
    - Added `XLAStrategy(sharded_streams=...)`, and a warning when all ranks train on the same first batch
edits:
  fabric/strategies/xla__streams.py:
    - XLAStrategy.__doc__
    - XLAStrategy._sharded_streams
    - XLAStrategy._first_batch
    - XLAStrategy._has_compared_batches
    - XLAStrategy.__init__
    - XLAStrategy.process_dataloader
    - XLAStrategy.optimizer_step
  fabric/strategies/xla_fsdp__streams.py: [XLAFSDPStrategy.process_dataloader]
  pytorch/strategies/xla__streams.py:
    - XLAStrategy.__doc__
    - XLAStrategy._sharded_streams
    - XLAStrategy._first_batches
    - XLAStrategy._has_compared_batches
    - XLAStrategy.__init__
    - XLAStrategy.process_dataloader
    - XLAStrategy._share_or_watch
    - XLAStrategy.on_train_batch_start
tests: [tests_fabric/utilities/test_xla_streams.py, tests_pytorch/trainer/test_xla_streams.py]
