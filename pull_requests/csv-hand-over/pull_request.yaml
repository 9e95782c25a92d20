title: Tell the main process where the XLA workers wrote logs and checkpoints
after: [trained-weights]
symptom: >-
  After `fit`, `logger.log_dir` names an empty folder. Each stage logs to a new one, or deletes the last one's rows.
  `ModelCheckpoint.dirpath` stays `None`.
cause: Rank 0 picks the folders and opens the writer, and the main process learns nothing of that.
change: They come back with the other results.
changelog:
  pytorch:
    - Fixed `CSVLogger` moving to a new folder after each stage on XLA
edits:
  pytorch/strategies/launchers/xla.py: [_XLALauncher.get_extra_results, _XLALauncher.update_main_process_results]
tests:
  tests_pytorch/strategies/launchers/test_xla_csv_hand_over.py: [test_stages_share_one_csv_file]
