title: Gather one copy of an iterable that every rank reads whole
part_of: gather-predictions
needs: [gather-writers]
after: [deal-batches]
symptom: >-
  With an `IterableDataset` that was written for one device, a gathered writer gets each prediction once per rank.
cause: Lightning can't shard an iterable, so every rank predicts all of it.
change: Where all ranks' batches are equal, rank 0's predictions are kept, with a warning.
changelog:
  pytorch:
    - Fixed gathered predictions being repeated for an iterable that is not sharded
edits:
  pytorch/loops/prediction_loop__streams.py: [_PredictionLoop._gatherer_class, _PredictionLoop._predict_step]
tests: [tests_pytorch/callbacks/test_prediction_gathering.py::test_unsharded_stream_is_written_once_on_ddp]
