title: Log tensors on XLA without extra graphs
issues: [20665, 15743]
needs: [collectives]
symptom: >-
  Ten `sync_dist` metrics in the progress bar take 41 graphs and 80 blocking reads per step. On one device, a whole
  validation epoch is compiled as one graph.
cause: Each value is reduced and read on its own, several times, and nothing ends the graph between batches.
change: >-
  Reductions join the step's graph. Values are read together, and only when they are shown or written, and
  `self.log` no longer moves what is on the device already. The one-device strategies end the graph after each batch.
changelog:
  fabric:
    - Fixed all batches without an optimizer step being compiled as one graph on a single XLA device
  pytorch:
    - Fixed `self.log` costing XLA graphs and blocking reads, and one-device evaluation compiling as one graph
behaviour:
  - On XLA, epoch values in `callback_metrics` are on the CPU, and step values on the device, synced or not.
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.process_dataloader]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.batch_to_device]
  pytorch/trainer/connectors/logger_connector/logger_connector.py:
    - _LoggerConnector._read_values
    - _LoggerConnector.log_metrics
    - _LoggerConnector._read_from_xla
    - _LoggerConnector.epoch_end_reached
    - _LoggerConnector.progress_bar_metrics
  pytorch/trainer/connectors/logger_connector/result.py:
    - _ResultMetric.to
    - _ResultCollection.update_metrics
    - _ResultCollection.metrics
    - _ResultCollection._read_epoch_values
tests: [tests_fabric/strategies/test_xla_graphs.py, tests_pytorch/trainer/test_xla_graphs.py]
