title: Make the XLA device loader behave like the loader it wraps
symptom: >-
  When a dataset raises, `fit` succeeds after 0 steps or hangs. A pass that is cut short leaks threads and worker
  processes. A loader without batching never reshuffles, `seed_everything(workers=True)` has no effect, and an iterable
  that is no `DataLoader` raises `AttributeError`.
cause: >-
  torch_xla's reading thread drops errors and is closed only by the next pass, and its wrapper hides the sampler and
  `worker_init_fn`.
change: A subclass of `MpDeviceLoader` raises the error in the consumer, closes each pass, and forwards attributes.
changelog:
  fabric:
    - Fixed the XLA device loader dropping errors, leaking threads, hiding the sampler and refusing plain iterables
  pytorch:
    - Fixed the XLA device loader dropping errors, leaking threads, hiding the sampler and refusing plain iterables
behaviour:
  - A plain `MpDeviceLoader` is wrapped anew with the same options, where it was returned as it was.
edits:
  fabric/strategies/xla.py: [XLAStrategy.process_dataloader]
  fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.process_dataloader]
  pytorch/strategies/xla.py: [XLAStrategy.process_dataloader]
tests:
  tests_fabric/utilities/test_xla_loader.py:
    - test_dataset_error_reaches_the_loop
    - test_loader_without_batching_reshuffles
    - test_any_iterable_is_a_loader
    - test_abandoned_pass_leaves_no_thread_or_process
    - test_workers_can_be_seeded_through_the_wrapper
replaces_tests:
  tests_fabric/strategies/test_xla.py: [test_xla_mp_device_dataloader_attribute]
  tests_pytorch/accelerators/test_xla.py: [test_xla_mp_device_dataloader_attribute]
