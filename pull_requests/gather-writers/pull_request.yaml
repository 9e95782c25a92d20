title: Add `BasePredictionWriter(gather=...)`, and gather by default on XLA
issues: [11417]
symptom: On 8 cores, a writer with one file name keeps an eighth of the predictions.
cause: Every rank calls the writer with its own rows, and nothing brings them together.
change: A gathered writer runs on rank 0 alone, in a world of one, and at the epoch's end gets the batches of all ranks.
changelog:
  pytorch:
    - Added `BasePredictionWriter(gather=...)`, which shows a writer the predictions of all ranks
    - >-
      Changed `BasePredictionWriter` on several XLA devices to run on rank 0 with all predictions, unless it is given
      `gather=False`
behaviour:
  - >-
    On several XLA devices a writer with `write_interval='epoch'` runs on global rank 0 alone, unless it is given
    `gather=False`.
  - An iterable that every rank reads whole gives the writer each prediction once per rank, until a later change.
docs:
  source-pytorch/deploy/production_basic.rst: |
    To get the predictions of all processes in one call, pass ``gather=True`` to ``BasePredictionWriter``. The writer then
    runs on global rank 0 alone, and ``trainer.world_size`` reads 1 inside it. That is the default on TPUs, where
    ``gather=False`` gives one call per process.
edits:
  pytorch/callbacks/prediction_writer.py:
    - BasePredictionWriter.__doc__
    - BasePredictionWriter._gathers_predictions
    - BasePredictionWriter.__init__
  pytorch/loops/prediction_loop.py:
    - _PredictionLoop._gatherer
    - _PredictionLoop.skip
    - _PredictionLoop.setup_data
    - _PredictionLoop.reset
    - _PredictionLoop.on_run_end
  pytorch/strategies/strategy.py: [Strategy._gathers_predictions]
  pytorch/strategies/ddp.py: [DDPStrategy._gather_objects, DDPStrategy._as_one_device]
  pytorch/strategies/xla.py: [XLAStrategy._gathers_predictions, XLAStrategy._gather_objects]
  pytorch/trainer/trainer.py: [Trainer._predict_impl]
  pytorch/loops/prediction_gatherer.py: [_PredictionGatherer._serves]
tests:
  tests_pytorch/callbacks/test_prediction_gathering.py:
    - test_gather_argument_is_checked
    - test_epoch_writer_gets_all_ranks_on_ddp
    - test_gather_false_keeps_the_distributed_sampler
