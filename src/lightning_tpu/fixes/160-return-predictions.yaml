title: Return all predictions from `Trainer.predict` on XLA
issues: [7755]
part_of: gather-predictions
needs: [gather-writers]
after: [trained-weights, gather-batches]
symptom: On several XLA devices, `Trainer.predict` returns `None`.
cause: Each rank has only its own predictions, in a process that then ends.
change: They are gathered, and come back with the other results.
changelog:
  pytorch:
    - Changed `Trainer.predict` on several XLA devices to return all predictions
behaviour:
  - "`Trainer.predict` returns all predictions there, unless a writer is attached or `return_predictions=False`."
edits:
  pytorch/loops/prediction_loop__return.py:
    - _PredictionLoop._requested_return
    - _PredictionLoop.return_predictions
    - _PredictionLoop.setup_data
tests: [tests_pytorch/callbacks/test_prediction_gathering.py::test_predict_returns_everything]
