title: Never leave `metrics.csv` or `hparams.yaml` truncated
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
tests:
  tests_fabric/loggers/test_csv_durability.py:
    - test_kill_while_a_column_is_added
    - test_full_disk_leaves_whole_rows
    - test_writer_continues_a_file_that_another_has_extended
    - test_url
    - test_reader_that_has_the_file_open_sees_later_rows
    - test_file_that_is_no_regular_file_stays_what_it_is
    - test_column_is_added_in_a_read_only_folder
    - test_subclass_of_the_writer
    - test_name_longer_than_a_csv_reader_takes
    - test_rows_at_a_url_are_appended_without_reading_the_file
    - test_store_that_cannot_append_keeps_its_rows
  tests_pytorch/loggers/test_csv_durability.py:
    - test_interrupted_write_keeps_the_old_hparams
    - test_hparams_need_no_temporary_folder
