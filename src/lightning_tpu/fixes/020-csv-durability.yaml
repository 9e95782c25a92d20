title: Never leave `metrics.csv` or `hparams.yaml` truncated
loses: the rows of `metrics.csv`, at a kill or a full disk
symptom: >-
  A kill while a new column is added leaves `metrics.csv` empty. With an fsspec URL, Fabric's `CSVLogger` also makes a
  local folder named after the protocol, and a store that can't append loses earlier rows.
cause: The files are rewritten in place, and appended to on every file system.
change: >-
  A whole file is replaced in one step, and stays the same file for its readers. A failed append is undone, and a store
  that can't append is given the whole file. A writer can continue a file that another process has extended.
changelog:
  fabric:
    - Fixed `CSVLogger` truncating `metrics.csv` when it is killed or the disk is full
  pytorch:
    - Fixed `CSVLogger` truncating `hparams.yaml` when it is killed or the disk is full
edits:
  fabric/loggers/csv_logs.py:
    - CSVLogger.experiment
    - _ExperimentWriter._saved_size
    - _ExperimentWriter._can_append
    - _ExperimentWriter.save
    - _ExperimentWriter._update_header
    - _ExperimentWriter._append
    - _ExperimentWriter._rewrite_with_new_header
  pytorch/loggers/csv_logs.py: [ExperimentWriter.log_hparams]
tests: [tests_fabric/loggers/test_csv_durability.py, tests_pytorch/loggers/test_csv_durability.py]
