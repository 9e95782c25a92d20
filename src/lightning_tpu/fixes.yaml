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
    A whole file is replaced in one step, and stays the same file for its readers. A failed append is undone, and a
    store that can't append is given the whole file. A writer can continue a file that another process has extended.
  changelog:
    fabric: Fixed `CSVLogger` truncating `metrics.csv` when it is killed or the disk is full
    pytorch: Fixed `CSVLogger` truncating `hparams.yaml` when it is killed or the disk is full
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
    `XLAFSDPStrategy` broadcasts a `Path`, and so can neither save nor load.
  cause: It assumes pickles of equal length, loads with `weights_only`, and multiplies by zero before it sums.
  change: >-
    The source sends a length and then blocks of integers in three fixed sizes, and receivers contribute zeros. FSDP
    ranks wait for each other before they write, so that none finds another's shard in the folder and refuses it.
  changelog:
    fabric: Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
    pytorch: Fixed `broadcast` on XLA for objects of unequal size, arbitrary picklable objects, and NaN on a receiver
  behaviour:
    - "`broadcast` keeps a scalar tensor's shape, where it gave shape `(1,)`, and leaves its input alone."
  edits:
    fabric/strategies/xla.py: [XLAStrategy.setup_module, XLAStrategy.broadcast]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.broadcast, XLAFSDPStrategy._save_checkpoint_shard]
    pytorch/strategies/xla.py: [XLAStrategy._setup_model, XLAStrategy.broadcast]
  tests:
    - tests_fabric/strategies/test_xla_broadcast.py
    - tests_fabric/strategies/test_xla_fsdp_checkpoints.py
    - tests_pytorch/strategies/test_xla_broadcast.py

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
  replaces_tests:
    - tests_fabric/strategies/test_xla.py::test_xla_mp_device_dataloader_attribute
    - tests_pytorch/accelerators/test_xla.py::test_xla_mp_device_dataloader_attribute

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
  replaces_tests:
    - tests_fabric/plugins/precision/test_xla.py::test_precision_input_validation
    - tests_fabric/plugins/precision/test_xla.py::test_teardown
    - tests_fabric/plugins/precision/test_xla_integration.py::test_xla_precision
    - tests_pytorch/plugins/precision/test_xla.py::test_precision_input_validation
    - tests_pytorch/plugins/precision/test_xla.py::test_teardown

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
    and what rank 0 has changed come back over sockets. Dead workers and stalls are reported. The workers also seed
    their devices, give the second thread of a process random streams of its own, and drop Kaggle's preset variables.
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
    pytorch/strategies/xla.py: [XLAStrategy.save_checkpoint, XLAStrategy.setup_optimizers, XLAStrategy.teardown]
  removes:
    fabric/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _rank_teardown]
    pytorch/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _XLALauncher._collect_rank_zero_results]
  tests:
    - tests_fabric/strategies/launchers/test_xla.py
    - tests_pytorch/loggers/test_xla_launch.py
    - tests_pytorch/strategies/launchers/test_xla.py
    - tests_pytorch/strategies/launchers/test_xla_failures.py
    - tests_pytorch/strategies/launchers/test_xla_stalls.py
    - tests_pytorch/strategies/launchers/test_xla_state.py

- name: loader-patches
  title: Share the `DataLoader` patches between the two ranks of a process on TPU v2 and v3
  needs: [launcher]
  symptom: >-
    Now and then a job fails with "type object 'BatchSampler' has no attribute '__old__setattr__'". Otherwise `DataLoader`
    stays patched, with one more wrapper each time that two ranks ask for their loaders at once.
  cause: Each thread patches and restores the same classes, and keeps their old methods under the same names.
  change: In an XLA worker, the first rank to need the patches applies them, and the last removes them.
  changelog:
    fabric: Fixed two ranks racing to patch `DataLoader` on TPU v2 and v3
    pytorch: Fixed two ranks racing to patch `DataLoader` on TPU v2 and v3
  edits:
    fabric/fabric.py: [Fabric._wrap_with_setup]
    pytorch/trainer/connectors/data_connector.py: [_request_dataloader]
  tests: [tests_fabric/utilities/test_xla_loader_patches.py, tests_pytorch/trainer/test_xla_loader_patches.py]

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
    where the writer runs in a world of one. They travel through sockets on one host, and through the devices on a pod.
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

- name: atomic-checkpoints
  title: Write XLA checkpoints atomically through fsspec, and remove them on the rank that wrote them
  symptom: >-
    A kill or a full disk during a save destroys the previous `last.ckpt`. With an fsspec URL as root, the first
    checkpoint fails. Where global rank 0 is not local rank 0, `save_top_k` keeps every file. Tied weights are stored
    twice.
  cause: "`torch.save` gets the path itself, each tensor is copied on its own, and local rank 0 does the removing."
  change: The file is replaced in one step, tied tensors are read once, and global rank 0 removes checkpoints.
  changelog:
    fabric: Fixed `XLACheckpointIO` destroying the previous checkpoint in a failed save, and failing on fsspec URLs
    pytorch: Fixed old checkpoints being removed by another XLA rank than the one that saved them
  edits:
    fabric/plugins/io/xla.py: [XLACheckpointIO.save_checkpoint]
    pytorch/strategies/xla.py: [XLAStrategy.remove_checkpoint]
  needs: [launcher]
  tests: [tests_fabric/plugins/io/test_xla.py, tests_pytorch/checkpointing/test_xla_checkpoints.py]

- name: preemption
  title: Stop all XLA ranks at the same step on SIGTERM and Ctrl-C
  needs: [launcher]
  symptom: SIGTERM ends the main process and leaves the workers training. No hook runs, and no checkpoint is saved.
  cause: The ranks are threads, which can't handle signals, and they have no way to agree on a step.
  change: >-
    The ranks agree through shared memory on the first step that none has passed. There the Trainer runs `on_exception`
    in the workers, and Fabric raises `SystemExit` from `optimizer.step()`.
  changelog:
    fabric: Fixed SIGTERM not stopping the XLA ranks at the same step
    pytorch: Fixed SIGTERM not stopping the XLA ranks at the same step, and not running `on_exception` there
  edits:
    fabric/strategies/xla.py: [XLAStrategy._optimizer_steps, XLAStrategy.optimizer_step]
    pytorch/trainer/call.py: [_interrupt]
    pytorch/trainer/trainer.py: [Trainer.received_sigterm, Trainer._xla_ranks_stop_here]
  tests: [tests_fabric/strategies/launchers/test_xla_preemption.py, tests_pytorch/trainer/test_xla_preemption.py]

- name: named-barriers
  title: Report XLA ranks that wait at different barriers
  needs: [launcher]
  symptom: Ranks that reach different barriers pass them together, and hang or go wrong somewhere later.
  cause: torch_xla only logs a barrier's name.
  change: A barrier gathers the names, and raises an error that lists them if they differ.
  changelog:
    fabric: Fixed XLA ranks passing differently named barriers together
    pytorch: Fixed XLA ranks passing differently named barriers together
  behaviour:
    - Ranks that give one `barrier` different names get an error. An unnamed barrier matches any.
  edits:
    fabric/strategies/xla.py: [XLAStrategy.barrier]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.barrier]
    pytorch/strategies/xla.py: [XLAStrategy.barrier]
  tests: [tests_fabric/strategies/test_xla_barrier.py]

- name: collectives
  title: Make `all_gather` and reductions on XLA behave as they do with DDP
  needs: [launcher]
  symptom: >-
    `all_gather` concatenates where its docstring promises a new dimension, loses the other ranks' gradients, and hangs
    if one rank alone reads the result. `min` and `max` raise `ValueError`. Each reduction takes four graphs.
  cause: They pass through to `xm.all_gather`, and to `xm.mesh_reduce`, which pickles through the host.
  change: Both are built on the in-graph all-reduce, and start their graph before they return.
  changelog:
    fabric: Fixed the shape and gradient of `all_gather` on XLA, and added the `min` and `max` reductions
    pytorch: Fixed the shape and gradient of `all_gather` on XLA, and added the `min` and `max` reductions
  behaviour:
    - "`all_gather` gives shape `(world_size, ...)`. Add `.flatten(0, 1)` for the concatenation that it gave."
    - With `sync_grads=True`, a tensor gets the sum of all ranks' gradients.
    - A reduction returns its result on the device of its input, where that was always the CPU.
  edits:
    fabric/strategies/xla.py: [XLAStrategy.all_gather, XLAStrategy.all_reduce]
    fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.all_gather, XLAFSDPStrategy.all_reduce]
    pytorch/strategies/xla.py: [XLAStrategy.reduce, XLAStrategy.reduce_boolean_decision, XLAStrategy.all_gather]
  tests: [tests_fabric/strategies/test_xla_collectives.py, tests_pytorch/strategies/test_xla_collectives.py]
  replaces_tests:
    - tests_fabric/strategies/test_xla.py::test_tpu_reduce
    - tests_fabric/strategies/test_xla.py::test_tpu_all_gather

- name: torchmetrics
  title: Sync torchmetrics over all XLA ranks
  needs: [launcher]
  symptom: A `Metric` gives one shard's value. With `ReduceLROnPlateau` on it, the replicas diverge.
  cause: torchmetrics syncs only when `torch.distributed` is initialized, which it is not on XLA.
  change: In the workers, a metric that has no sync function of its own gathers its states through XLA.
  changelog:
    fabric: Fixed torchmetrics giving one rank's value on XLA
    pytorch: Fixed torchmetrics giving one rank's value on XLA
  behaviour:
    - "`Metric.compute()` is a collective, as with DDP: call it on every rank, or pass `sync_on_compute=False`."
  edits:
    fabric/accelerators/xla.py: [XLAAccelerator.setup_device]
  tests: [tests_fabric/utilities/test_xla_metrics.py, tests_pytorch/trainer/test_xla_metrics.py]

- name: one-device
  title: Seed XLA devices, and start the runtime only when one is used
  needs: [launcher]
  symptom: >-
    `seed_everything(0)` and `seed_everything(1)` give the same dropout masks. After a one-device Trainer or Fabric has
    been built, a launch on all cores raises "Runtime is already initialized".
  cause: Nothing seeds the device's generator, and the one-device strategies ask for the device in `__init__`.
  change: "`seed_everything` seeds the devices, at once or when the runtime starts. The strategies only name theirs."
  changelog:
    fabric: Fixed `seed_everything` not seeding XLA devices, and `SingleDeviceXLAStrategy` starting the runtime early
    pytorch: Fixed `SingleDeviceXLAStrategy` starting the XLA runtime when it is built
  behaviour:
    - Each rank's device has a random stream of its own, derived from the seed, where all had the same.
  edits:
    fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.__init__, SingleDeviceXLAStrategy.root_device]
    fabric/utilities/seed.py: [seed_everything]
    pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.__init__, SingleDeviceXLAStrategy.setup_environment]
  tests: [tests_fabric/utilities/test_xla_random.py, tests_pytorch/trainer/test_xla_random.py]

- name: module-state
  title: Keep tied weights tied on XLA, and sync batch normalization
  needs: [collectives, atomic-checkpoints]
  symptom: >-
    Fabric, teardown on one device and `WeightAveraging` untie weights. An optimizer that was built before the move keeps
    the CPU parameters, so nothing trains. `sync_batchnorm=True` and `SyncBatchNorm` use each rank's own statistics.
  cause: Moving a module to or from XLA makes a new parameter for each use, and PyTorch syncs only on GPUs.
  change: Each parameter stays the same object through a move, and batch statistics are gathered in the graph.
  changelog:
    fabric: Fixed tied weights coming apart on XLA, and `SyncBatchNorm` not syncing there
    pytorch: Fixed tied weights coming apart on XLA, and `sync_batchnorm=True` being ignored there
  edits:
    fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.module_to_device]
    fabric/strategies/xla.py: [XLAStrategy.module_to_device]
    pytorch/callbacks/weight_averaging.py: [WeightAveraging.setup]
    pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.model_to_device, SingleDeviceXLAStrategy.teardown]
    pytorch/strategies/xla.py: [XLAStrategy.model_to_device]
  tests:
    - tests_fabric/utilities/test_xla_module.py
    - tests_pytorch/models/test_xla_early_optimizer.py
    - tests_pytorch/models/test_xla_module_state.py

- name: gradient-clipping
  title: Clip the averaged gradient on XLA in manual optimization and Fabric
  needs: [launcher]
  symptom: Clipping to 0.1 gives an update of norm 0.06, because each rank clips its own gradient.
  cause: Gradients are averaged only in `optimizer.step()`.
  change: They are averaged after `backward`, as with DDP, and the step averages only those that have changed since.
  changelog:
    fabric: Fixed gradients being clipped before they are averaged on XLA
    pytorch: Fixed gradients being clipped before they are averaged in manual optimization on XLA
  behaviour:
    - In Fabric and manual optimization, each `backward` averages gradients. `no_backward_sync` now skips that on XLA.
  edits:
    fabric/fabric.py: [Fabric.no_backward_sync]
    fabric/plugins/precision/xla.py: [XLAPrecision.optimizer_step]
    fabric/strategies/xla.py:
      - XLAStrategy.setup_optimizer
      - XLAStrategy.clip_gradients_norm
      - XLAStrategy.clip_gradients_value
    pytorch/plugins/precision/xla.py:
      - XLAPrecision.post_backward
      - XLAPrecision.clip_gradients
      - XLAPrecision._xla_wrap_closure
    pytorch/strategies/xla.py: [XLAStrategy.block_backward_sync]
  tests: [tests_fabric/utilities/test_xla_gradients.py, tests_pytorch/trainer/test_xla_gradients.py]

- name: exact-evaluation
  title: Add `XLAStrategy(pad_eval=False)`, which counts each evaluation row once
  needs: [collectives, torchmetrics]
  symptom: On 4 ranks, 258 validation rows count as 260.
  cause: The distributed sampler repeats rows, so that all ranks run the same steps.
  change: >-
    With `pad_eval=False` it does not, and the ranks line up their logged values before they reduce them. With padding,
    `test` and `validate` warn once if it changes the number of rows.
  changelog:
    pytorch: Fixed evaluation rows counting twice on XLA, with the new `XLAStrategy(pad_eval=False)`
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

- name: one-graph-per-step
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
    fabric: Fixed all batches without an optimizer step being compiled as one graph on a single XLA device
    pytorch: Fixed `self.log` costing XLA graphs and blocking reads, and one-device evaluation compiling as one graph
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

- name: device-stats
  title: Read XLA memory statistics under their present names
  symptom: "`DeviceStatsMonitor` raises `KeyError: 'kb_free'`."
  cause: torch_xla now reports `bytes_used` and `bytes_limit`.
  change: "`XLAAccelerator.get_device_stats` reads those, and gives megabytes as its keys say."
  changelog:
    pytorch: Fixed `DeviceStatsMonitor` raising `KeyError` on XLA
  edits:
    pytorch/accelerators/xla.py: [XLAAccelerator.get_device_stats]
  tests: [tests_pytorch/accelerators/test_xla_stats.py]

- name: pod-checkpoints
  title: Resume on a TPU pod whose hosts have a disk each
  issues: [3058]
  needs: [launcher, atomic-checkpoints]
  symptom: Only the host of global rank 0 has the checkpoints, so the others fail to load them, or load none.
  cause: Every rank resolves `ckpt_path` and reads the file by itself.
  change: All ranks use the path that rank 0 resolves. Where the hosts' files differ, rank 0 reads and broadcasts its own.
  changelog:
    pytorch: Fixed resuming on a TPU pod whose hosts don't share a disk
  edits:
    pytorch/trainer/connectors/checkpoint_connector.py:
      - _CheckpointConnector.resume_start
      - _CheckpointConnector._select_ckpt_path
  tests: [tests_pytorch/checkpointing/test_xla_pod.py]
