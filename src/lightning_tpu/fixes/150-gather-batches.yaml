title: Gather for prediction writers that write each batch
part_of: gather-predictions
needs: [repeated-streams]
after: [gather-in-blocks]
loses: all but one rank's predictions, for a writer of batches
symptom: A writer that names its files by `batch_idx` keeps one rank's batch of each step.
cause: Only the epoch's predictions are gathered.
change: After each step, rank 0 calls the writer with the batch of each rank. Ranks that have run out keep joining.
changelog:
  pytorch:
    - Added `BasePredictionWriter(gather=True)` for the `batch` and `batch_and_epoch` intervals
behaviour:
  - On several XLA devices every writer runs on global rank 0 alone, unless it is given `gather=False`.
edits:
  pytorch/strategies/ddp__bytes.py: [DDPStrategy._gather_objects]
  pytorch/loops/prediction_loop__batches.py: [_PredictionLoop._gatherer_class]
tests:
  - tests_pytorch/callbacks/test_prediction_gathering.py::test_writer_sees_what_one_device_gives
  - tests_pytorch/callbacks/test_prediction_gathering.py::test_gather_on_ddp
  - tests_pytorch/callbacks/test_prediction_gathering.py::test_loaders_that_the_user_shards_or_does_not
