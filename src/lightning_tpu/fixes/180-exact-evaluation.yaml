title: Add `XLAStrategy(pad_eval=False)`, which counts each evaluation row once
needs: [collectives, torchmetrics]
symptom: On 4 ranks, 258 validation rows count as 260.
cause: The distributed sampler repeats rows, so that all ranks run the same steps.
change: >-
  With `pad_eval=False` it does not, and the ranks line up their logged values before they reduce them. With padding,
  `test` and `validate` warn once if it changes the number of rows.
changelog:
  pytorch:
    - Fixed evaluation rows counting twice on XLA, with the new `XLAStrategy(pad_eval=False)`
edits:
  pytorch/loops/evaluation_loop.py:
    - _EvaluationLoop._is_unpadded
    - _EvaluationLoop.on_run_end
    - _EvaluationLoop._store_dataloader_outputs
    - _EvaluationLoop._finish_dataloaders
    - _EvaluationLoop._evaluation_step
  pytorch/strategies/xla.py: [XLAStrategy.__doc__, XLAStrategy._pad_eval, XLAStrategy.__init__]
  pytorch/trainer/connectors/data_connector.py:
    - _DataConnector._warned_of_padding
    - _DataConnector._resolve_sampler
    - _DataConnector._xla_evaluation_sampler
  pytorch/trainer/connectors/logger_connector/result.py: [_Sync.__call__]
tests: [tests_pytorch/loops/test_exact_evaluation.py]
