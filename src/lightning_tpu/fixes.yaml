# The list of fixes, each after those that it needs. docs/contributing.md describes the fields.

- name: no-metadata-query
  title: Don't ask the cloud's metadata server on a machine without a TPU
  symptom: >-
    With torch_xla installed, building any `Trainer` or `Fabric` sends a request with no time-out to the cloud's
    metadata server, even on a machine that has no TPU.
  cause: torch_xla multiplies the number of chips by the cores per chip, and asks for the latter even at zero chips.
  change: "`XLAAccelerator.auto_device_count` returns 0 when the PCI bus shows no chip."
  changelog:
    fabric: Fixed `XLAAccelerator` asking the cloud's metadata server on a machine without a TPU
  edits:
    fabric/accelerators/xla.py: [XLAAccelerator.auto_device_count]
  tests: [tests_fabric/accelerators/test_xla_discovery.py]

- name: csv-durability
  title: Never leave `metrics.csv` or `hparams.yaml` truncated
  symptom: >-
    A kill while a new column is added leaves `metrics.csv` empty. With an fsspec URL, Fabric's `CSVLogger` also makes
    a local folder named after the protocol, and a store that can't append loses earlier rows.
  cause: The files are rewritten in place, and appended to on every file system.
  change: >-
    Whole files are replaced in one step, rows are appended on local disks only, and a failed append is undone. The
    header is read from the file, so a writer can continue one that another process has extended.
  changelog:
    fabric: Fixed `CSVLogger` truncating `metrics.csv` when it is killed or the disk is full
    pytorch: Fixed `CSVLogger` truncating `hparams.yaml` when it is killed or the disk is full
  edits:
    fabric/loggers/csv_logs.py:
      - CSVLogger.experiment
      - _ExperimentWriter.save
      - _ExperimentWriter._read_header
      - _ExperimentWriter._append
      - _ExperimentWriter._rewrite_with_new_header
    pytorch/loggers/csv_logs.py: [ExperimentWriter.log_hparams]
  tests: [tests_fabric/loggers/test_csv_durability.py, tests_pytorch/loggers/test_csv_durability.py]

- name: rank-zero
  title: Keep `rank_zero_only.rank` per thread on TPU v2 and v3
  issues: [19035]
  symptom: >-
    On a v2-8 or v3-8, a run leaves no `metrics.csv`, `hparams.yaml` or TensorBoard file, or has every row twice. A
    dataset that asks for its ordinal gets that of its process's first device.
  cause: >-
    These hosts run two ranks as threads of one process, and both assign `rank_zero_only.rank`. The last one decides
    whether both log or neither.
  change: Where a process has several devices, the rank reads as that of the calling thread. New threads inherit it.
  changelog:
    fabric: Fixed missing or doubled logs on TPU v2 and v3, where two threads raced on `rank_zero_only.rank`
    pytorch: Fixed missing or doubled logs on TPU v2 and v3, where two threads raced on `rank_zero_only.rank`
  behaviour:
    - On TPU v2 and v3, `rank_zero_only.rank` compares, formats and converts like an `int`, but is not one.
  edits:
    fabric/strategies/xla.py: [XLAStrategy.setup_environment]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.setup_environment]
    pytorch/strategies/xla.py: [XLAStrategy.setup_distributed]
  tests: [tests_fabric/utilities/test_xla_rank.py, tests_pytorch/loggers/test_xla_rank_zero.py]

- name: broadcast
  title: Broadcast any object exactly on XLA
  symptom: >-
    `broadcast` hangs or raises when the ranks' objects differ in size, can't send a `Path` or an array, changes its
    input, and spreads a receiver's NaN to every rank. The initial broadcast of weights does the last too.
  cause: It assumes pickles of equal length, loads with `weights_only`, and multiplies by zero before it sums.
  change: The source sends a length and then blocks of integers in two fixed sizes, and receivers contribute zeros.
  changelog:
    fabric: Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
    pytorch: Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
  behaviour:
    - "`broadcast` keeps a scalar tensor's shape, where it gave shape `(1,)`, and leaves its input alone."
  edits:
    fabric/strategies/xla.py: [XLAStrategy.setup_module, XLAStrategy.broadcast]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.broadcast]
    pytorch/strategies/xla.py: [XLAStrategy._setup_model, XLAStrategy.broadcast]
  tests: [tests_fabric/strategies/test_xla_broadcast.py, tests_pytorch/strategies/test_xla_broadcast.py]

- name: data-loading
  title: Make the XLA device loader behave like the loader it wraps
  symptom: >-
    When a dataset raises, `fit` succeeds after 0 steps or hangs. A pass that is cut short leaks threads and worker
    processes. A loader without batching never reshuffles, `seed_everything(workers=True)` has no effect, and an
    iterable that is no `DataLoader` raises `AttributeError`.
  cause: >-
    torch_xla's reading thread drops errors and is closed only by the next pass, and its wrapper hides the sampler and
    `worker_init_fn`.
  change: A subclass of `MpDeviceLoader` raises the error in the consumer, closes each pass, and forwards attributes.
  changelog:
    fabric: Fixed the XLA device loader dropping errors, leaking threads, hiding the sampler and refusing plain iterables
    pytorch: Fixed the XLA device loader dropping errors, leaking threads, hiding the sampler and refusing plain iterables
  behaviour:
    - A plain `MpDeviceLoader` is wrapped anew with the same options, where it was returned as it was.
  edits:
    fabric/strategies/xla.py: [XLAStrategy.process_dataloader]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.process_dataloader]
    pytorch/strategies/xla.py: [XLAStrategy.process_dataloader]
  tests: [tests_fabric/utilities/test_xla_loader.py]

- name: precision
  title: Support mixed precision on XLA, and convert the module for true half precision
  issues: [17927, 18172]
  symptom: >-
    `precision="bf16-mixed"` and `"16-mixed"` raise `ValueError`. With `"bf16-true"`, logged values accumulate in
    bfloat16 and later Trainers run in it too. `"16-true"` runs in float32.
  cause: >-
    The plugins only set `XLA_USE_BF16` or `XLA_USE_F16`. torch_xla reads the first once per process and applies it to
    every float32 tensor, and no longer knows the second.
  change: Mixed precision uses `torch.autocast`. True half precision converts the module and its inputs.
  changelog:
    fabric: Fixed `precision` on XLA, which now supports `bf16-mixed` and converts the module for `bf16-true` and `16-true`
    pytorch: Fixed `precision` on XLA, which now supports `bf16-mixed` and converts the module for `bf16-true` and `16-true`
  behaviour:
    - "`16-mixed` warns and runs as `bf16-mixed`."
    - With `bf16-true` and `16-true`, weights, checkpoints and outputs have that type, as on other accelerators.
  edits:
    fabric/plugins/precision/xla.py:
      - _PRECISION_INPUT
      - XLAPrecision.__doc__
      - XLAPrecision.__init__
      - XLAPrecision.convert_module
      - XLAPrecision.tensor_init_context
      - XLAPrecision.module_init_context
      - XLAPrecision.forward_context
      - XLAPrecision.convert_input
      - XLAPrecision.convert_output
    pytorch/plugins/precision/xla.py:
      - XLAPrecision.__doc__
      - XLAPrecision.__init__
      - XLAPrecision.convert_module
      - XLAPrecision.tensor_init_context
      - XLAPrecision.module_init_context
      - XLAPrecision.forward_context
      - XLAPrecision.convert_input
  removes:
    fabric/plugins/precision/xla.py: [XLAPrecision.teardown]
    pytorch/plugins/precision/xla.py: [XLAPrecision.teardown]
  tests: [tests_fabric/plugins/precision/test_xla.py, tests_pytorch/plugins/precision/test_xla.py]

- name: launcher
  title: Supervise XLA workers, and bring rank 0's state back whole
  issues: [18131, 18775, 20891]
  needs: [csv-durability, rank-zero, broadcast, data-loading]
  symptom: >-
    A job that is slow or impossible to pickle hangs at launch, as does any job in which one rank raises. Ctrl-C stops
    nothing, and a killed parent leaves orphans. On v2 and v3 the model comes back untrained, results come from any
    rank, two jobs can swap weights, and each stage logs to a new folder or deletes the last one's rows. The Trainer's
    progress stays in the workers, so a second `fit` is refused.
  cause: >-
    The job is pickled into a process pool that `xmp.spawn` waits on without handles. Both threads of a process train
    copies, every rank takes itself for rank 0 after teardown, and weights return through a file with a fixed name. The
    stacks in #18131 are those of Python 3.8's process pool hiding a pickling error, which is an inference. The
    "Unsupported nprocs" warning there only marks Lightning 2.0.x.
  change: >-
    `xmp.spawn` runs in a process group that the main process watches, and `fork` carries the job. Errors, logger state
    and what rank 0 has changed come back over sockets. Dead workers and stalls are reported.
  changelog:
    fabric: Fixed hangs, orphaned processes and lost weights and logs in the XLA launcher
    pytorch: Fixed hangs, orphaned processes and lost weights, logs and Trainer state in the XLA launcher
  behaviour:
    - After a stage, the module, callbacks, DataModule and loggers in the main process are as rank 0 left them.
    - A logger's writing methods run on rank 0 alone, with or without `@rank_zero_only`.
    - Ranks keep their rank in `on_fit_end` and `teardown`, where all read 0.
    - CPU tensors are no longer moved to shared memory, so each rank has its own.
  edits:
    fabric/strategies/launchers/xla.py: [_XLALauncher.__doc__, _XLALauncher.launch]
    pytorch/strategies/launchers/xla.py:
      - _XLALauncher.__doc__
      - _XLALauncher._lost_state
      - _XLALauncher._ran_exception_hooks
      - _XLALauncher.launch
    pytorch/strategies/xla.py: [XLAStrategy.save_checkpoint, XLAStrategy.teardown]
  removes:
    fabric/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _rank_teardown]
    pytorch/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _XLALauncher._collect_rank_zero_results]
  tests:
    - tests_fabric/strategies/launchers/test_xla.py
    - tests_pytorch/loggers/test_xla_launch.py
    - tests_pytorch/strategies/launchers/test_xla.py
    - tests_pytorch/strategies/launchers/test_xla_failures.py
    - tests_pytorch/strategies/launchers/test_xla_state.py

- name: gather-predictions
  title: Gather predictions for `BasePredictionWriter` and `Trainer.predict` on XLA
  issues: [11417, 7755]
  needs: [launcher]
  symptom: >-
    On 8 cores, a writer with one file name keeps an eighth of the predictions. `Trainer.predict` returns `None`, and
    hangs with fewer rows than ranks.
  cause: Every rank calls the writer with its own rows, and nothing brings them together.
  change: >-
    `BasePredictionWriter` takes `gather`. Whole batches are dealt out to the ranks and interleaved again on rank 0,
    where the writer runs in a world of one.
  changelog:
    pytorch: Fixed lost predictions on XLA, where `BasePredictionWriter` now gathers and `Trainer.predict` returns them
  behaviour:
    - On several XLA devices a writer runs on global rank 0 alone, unless it is given `gather=False`.
    - There, `Trainer.predict` returns all predictions, unless a writer is attached or `return_predictions=False`.
    - While predictions are gathered, ranks get whole batches and so may run different numbers of steps.
  edits:
    pytorch/callbacks/prediction_writer.py:
      - BasePredictionWriter.__doc__
      - BasePredictionWriter._gathers_predictions
      - BasePredictionWriter.__init__
    pytorch/loops/prediction_loop.py:
      - _PredictionLoop._gatherer
      - _PredictionLoop._requested_return
      - _PredictionLoop.return_predictions
      - _PredictionLoop.skip
      - _PredictionLoop.setup_data
      - _PredictionLoop.reset
      - _PredictionLoop._stop_gathering
      - _PredictionLoop._predict_step
      - _PredictionLoop._store_data_for_prediction_writer
      - _PredictionLoop.on_run_end
    pytorch/trainer/connectors/data_connector.py: [_DataConnector._prepare_dataloader]
    pytorch/trainer/trainer.py: [Trainer._predict_impl]
  tests: [tests_pytorch/callbacks/test_prediction_gathering.py]
