title: Log tensors on XLA without extra graphs
issues: [20665, 15743]
part_of: one-graph-per-step
after: [collectives]
symptom: Ten `sync_dist` metrics in the progress bar take 41 graphs and 80 blocking reads per step.
cause: Each value is reduced and read on its own, several times.
change: >-
  A strategy has a `_GraphControl`. Through that of XLA, reductions join the step's graph, and values are read together,
  and only when they are shown or written.
changelog:
  pytorch:
    - Fixed `self.log` costing XLA graphs and blocking reads
behaviour:
  - On XLA, epoch values in `callback_metrics` are on the CPU, and step values on the device, synced or not.
edits:
  pytorch/strategies/strategy.py: [Strategy._graph_control]
  pytorch/strategies/xla__graph.py: [XLAStrategy._graph_control]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy._graph_control]
  pytorch/trainer/connectors/logger_connector/logger_connector.py:
    - _LoggerConnector._graph_control
    - _LoggerConnector._read_values
    - _LoggerConnector.log_metrics
    - _LoggerConnector._read_lazy
    - _LoggerConnector.epoch_end_reached
    - _LoggerConnector.reset_metrics
    - _LoggerConnector.progress_bar_metrics
  pytorch/trainer/connectors/logger_connector/result.py:
    - _ResultMetric.to
    - _ResultCollection._graph_control
    - _ResultCollection.update_metrics
    - _ResultCollection.metrics
    - _ResultCollection._read_epoch_values
tests: [tests_pytorch/trainer/test_xla_graphs.py]
