title: Deal out whole batches while predictions are gathered
after: [gather-writers]
issues: [11417]
symptom: Gathered predictions are in another order than on one device, and with fewer rows than ranks the job hangs.
cause: The distributed sampler gives each rank every n-th row, and needs a row for each.
change: Rank r runs batches r, r + world size and so on, which interleave into the order of one device.
changelog:
  pytorch:
    - Changed gathered predictions to have the batches, order and `batch_idx` of one device
behaviour:
  - >-
    While predictions are gathered, ranks may run different numbers of steps, and `batch_idx` and
    `limit_predict_batches` count all ranks' batches.
edits:
  pytorch/loops/prediction_loop.py:
    - _PredictionLoop._is_dealt
    - _PredictionLoop._predict_step
    - _PredictionLoop._store_data_for_prediction_writer
  pytorch/trainer/connectors/data_connector.py:
    - _DataConnector._prepare_dataloader
    - _DataConnector._deals_batches
    - _DataConnector._prediction_limit
tests:
  tests_pytorch/callbacks/test_prediction_gathering.py:
    - test_writer_with_one_file_name
    - test_order_is_that_of_one_device_on_ddp
    - test_fewer_rows_than_ranks
    - test_shuffled_loader_gives_each_sample_once
    - test_workarounds_give_each_sample_once
