title: Add `XLAStrategy(pad_eval=False)`, which counts each evaluation row once
needs: [collectives]
after: [thread-rank]
symptom: On 4 ranks, 258 validation rows count as 260.
cause: The distributed sampler repeats rows, so that all ranks run the same steps.
change: >-
  With `pad_eval=False` it does not, and the ranks line up their logged values before they reduce them. With padding,
  `test` and `validate` warn once if it changes the number of rows.
changelog:
  pytorch:
    - Added `XLAStrategy(pad_eval=False)`, which counts each validation and test row once
docs:
  source-pytorch/accelerators/tpu_intermediate.rst: |
    ----------------

    Exact evaluation
    ----------------
    To give all cores equal shares, a few validation and test rows are repeated. To count each row once, pass
    ``Trainer(strategy=XLAStrategy(pad_eval=False))``. Cores may then run different numbers of steps, so a step can't hold
    a collective.
edits:
  pytorch/loops/evaluation_loop.py:
    - _EvaluationLoop._uneven_step
    - _EvaluationLoop._is_unpadded
    - _EvaluationLoop.on_run_end
    - _EvaluationLoop._store_dataloader_outputs
    - _EvaluationLoop._finish_dataloaders
    - _EvaluationLoop._evaluation_step
    - _EvaluationLoop.on_iteration_done
  pytorch/strategies/strategy.py: [Strategy._pad_eval, Strategy._gather_results, Strategy._without_collectives]
  pytorch/strategies/xla__evaluation.py:
    - XLAStrategy.__doc__
    - XLAStrategy._pad_eval
    - XLAStrategy.__init__
    - XLAStrategy._gather_results
    - XLAStrategy._without_collectives
  pytorch/trainer/connectors/data_connector.py:
    - _DataConnector._warned_of_padding
    - _DataConnector._resolve_sampler
    - _DataConnector._evaluation_sampler
  pytorch/trainer/connectors/logger_connector/result__uneven.py:
    - _ResultCollection._is_uneven_step
    - _ResultCollection.update_metrics
tests: [tests_pytorch/loops/test_exact_evaluation.py]
