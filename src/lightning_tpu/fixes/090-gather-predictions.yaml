title: Gather predictions for `BasePredictionWriter` and `Trainer.predict` on XLA
issues: [11417, 7755]
needs: [launcher]
symptom: >-
  On 8 cores, a writer with one file name keeps an eighth of the predictions. `Trainer.predict` returns `None`, and
  hangs with fewer rows than ranks.
cause: Every rank calls the writer with its own rows, and nothing brings them together.
change: >-
  `BasePredictionWriter` takes `gather`. Whole batches are dealt out to the ranks and interleaved again on rank 0,
  where the writer runs in a world of one. They travel through sockets on one host, and through the devices on a pod.
changelog:
  pytorch:
    - Fixed lost predictions on XLA, where `BasePredictionWriter` now gathers and `Trainer.predict` returns them
behaviour:
  - On several XLA devices a writer runs on global rank 0 alone, unless it is given `gather=False`.
  - There, `Trainer.predict` returns all predictions, unless a writer is attached or `return_predictions=False`.
  - While predictions are gathered, ranks get whole batches and so may run different numbers of steps.
edits:
  pytorch/callbacks/prediction_writer.py:
    - BasePredictionWriter.__doc__
    - BasePredictionWriter._gathers_predictions
    - BasePredictionWriter.__init__
  pytorch/loops/prediction_loop.py:
    - _PredictionLoop._gatherer
    - _PredictionLoop._requested_return
    - _PredictionLoop.return_predictions
    - _PredictionLoop.skip
    - _PredictionLoop.setup_data
    - _PredictionLoop.reset
    - _PredictionLoop._stop_gathering
    - _PredictionLoop._predict_step
    - _PredictionLoop._store_data_for_prediction_writer
    - _PredictionLoop.on_run_end
  pytorch/trainer/connectors/data_connector.py: [_DataConnector._prepare_dataloader]
  pytorch/trainer/trainer.py: [Trainer._predict_impl]
tests: [tests_pytorch/callbacks/test_prediction_gathering.py]
