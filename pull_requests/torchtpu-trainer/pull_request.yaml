title: Run the Trainer on one TPU chip through TorchTPU
after: [torchtpu-fabric]
backend: torchtpu
symptom: >-
  With TorchTPU installed, `accelerator="auto"` trains on the CPU and `"tpu"` raises. With an accelerator of one's
  own, tied weights are cut, `bf16-mixed` stays `float32`, and checkpoints load only on a TPU.
cause: Lightning knows TPUs only through torch_xla, and moves and casts as a GPU allows.
change: >-
  `"tpu"` and `"auto"` select a `TorchTPUAccelerator` where `torch-tpu` is installed. Its strategy keeps each parameter
  the same object, autocasts on the device, and saves from the host.
changelog:
  pytorch:
    - Added experimental support for one TPU chip through TorchTPU
edits:
  pytorch/trainer/connectors/accelerator_connector.py:
    - _AcceleratorConnector._choose_auto_accelerator
    - _AcceleratorConnector._set_parallel_devices_and_init_accelerator
    - _AcceleratorConnector._init_strategy
    - _AcceleratorConnector._check_and_init_precision
  pytorch/trainer/setup.py: [_log_device_info]
tests:
  tests_pytorch/strategies/test_torchtpu.py:
    - test_one_chip_trains_tied_weights_with_an_early_optimizer
    - test_a_checkpoint_goes_from_the_chip_to_a_cpu_and_back
    - test_mixed_precision_takes_effect
    - test_device_stats_can_be_monitored
