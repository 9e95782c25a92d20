title: Supervise XLA workers, and bring rank 0's state back whole
issues: [18775, 20891, 20244]
part_of: launcher
fork_only: true
after: [launch-by-fork]
loses: the Trainer's progress, callback state and logs of a failed run. An error on one rank can hang the job
symptom: >-
  A job in which one rank raises hangs. Ctrl-C stops nothing, and a killed parent leaves orphans. Two jobs can swap
  weights. The Trainer's progress stays in the workers, so a second `fit` is refused. Kaggle's variables break the
  launch.
cause: >-
  `xmp.spawn` waits on a process pool without handles, and only the weights return, through a file with a fixed name.
change: >-
  `xmp.spawn` runs in a process group that the main process watches, and `fork` carries the job. Errors, logger state
  and what rank 0 has changed come back over sockets. Dead workers and stalls are reported. The workers also seed their
  devices, give the second thread of a process random streams of its own, and drop Kaggle's preset variables.
changelog:
  fabric:
    - Fixed hangs, orphaned processes and lost weights and logs in the XLA launcher
    - Fixed SIGTERM not stopping the XLA ranks at the same step
  pytorch:
    - Fixed hangs, orphaned processes and lost weights, logs and Trainer state in the XLA launcher
behaviour:
  - After a stage, the module, callbacks, DataModule and loggers in the main process are as rank 0 left them.
  - A logger's writing methods run on rank 0 alone, with or without `@rank_zero_only`.
  - Ranks keep their rank in `on_fit_end` and `teardown`, where all read 0.
  - CPU tensors are no longer moved to shared memory, so each rank has its own.
  - After SIGTERM, Fabric raises `SystemExit` from the same `optimizer.step()` on every rank.
edits:
  fabric/strategies/launchers/xla.py: [_XLALauncher.__doc__, _XLALauncher.launch]
  fabric/strategies/xla__supervised.py:
    - XLAStrategy.setup_module_and_optimizers
    - XLAStrategy.optimizer_step
  pytorch/strategies/launchers/xla__supervised.py: [_XLALauncher.__doc__, _XLALauncher._lost_state, _XLALauncher.launch]
  pytorch/strategies/xla__supervised.py:
    - XLAStrategy.save_checkpoint
    - XLAStrategy.setup_optimizers
    - XLAStrategy.teardown
removes:
  fabric/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _rank_teardown]
  pytorch/strategies/launchers/xla.py:
    - _XLALauncher._wrapping_function
    - _XLALauncher._collect_rank_zero_results
    - _XLALauncher.get_extra_results
    - _XLALauncher.update_main_process_results
  tests_pytorch/strategies/launchers/test_xla_hand_over.py:
    - test_copy_that_was_trained_comes_back
    - test_stages_share_one_csv_file
    - test_job_reaches_the_worker_unpickled
tests:
  - tests_fabric/strategies/launchers/test_hand_back.py
  - tests_fabric/strategies/launchers/test_xla.py
  - tests_pytorch/loggers/test_xla_launch.py
  - tests_pytorch/strategies/launchers/test_xla.py
  - tests_pytorch/strategies/launchers/test_xla_failures.py
  - tests_pytorch/strategies/launchers/test_xla_pauses.py
  - tests_pytorch/strategies/launchers/test_xla_hand_back.py
  - tests_pytorch/strategies/launchers/test_xla_stalls.py
  - tests_pytorch/strategies/launchers/test_xla_state.py
  - tests_pytorch/checkpointing/test_xla_pod.py::test_all_ranks_resume_from_rank_zeros_last_checkpoint
  - tests_pytorch/trainer/test_xla_graphs.py::test_one_graph_and_at_most_one_read_per_step
  - tests_pytorch/trainer/test_xla_graphs.py::test_one_rank_can_read_a_synced_value_within_the_step
  - tests_fabric/utilities/test_xla_random.py::test_each_rank_has_the_streams_of_its_own_process
  - tests_fabric/utilities/test_xla_random.py::test_loaders_draw_from_their_ranks_streams
  - tests_fabric/utilities/test_xla_random.py::test_loader_worker_starts_while_the_other_rank_draws
  - tests_pytorch/trainer/test_xla_random.py::test_ranks_agree_on_a_split_and_runs_repeat
  - tests_pytorch/checkpointing/test_xla_checkpoints.py::test_top_k_and_resuming
  - tests_pytorch/models/test_xla_module_state.py::test_weights_stay_tied
  - tests_pytorch/models/test_xla_module_state.py::test_weight_averaging_with_an_ema_function
  - tests_pytorch/models/test_xla_early_optimizer.py::test_optimizer_of_the_command_line_trains
  - tests_pytorch/models/test_xla_early_optimizer.py::test_optimizer_in_a_global_variable_trains
  - tests_pytorch/loops/test_exact_evaluation.py::test_collective_in_an_uneven_step_is_an_error
  - tests_pytorch/trainer/test_xla_batches.py::test_batches_stay_what_they_are
