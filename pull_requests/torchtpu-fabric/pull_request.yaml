title: Run Fabric on one TPU chip through TorchTPU
after: [keep-parameters]
backend: torchtpu
symptom: >-
  With TorchTPU installed, `accelerator="auto"` trains on the CPU and `"tpu"` raises. With an accelerator of one's
  own, tied weights are cut, `bf16-mixed` stays `float32`, and checkpoints load only on a TPU.
cause: Lightning knows TPUs only through torch_xla, and moves and casts as a GPU allows.
change: >-
  `"tpu"` and `"auto"` select a `TorchTPUAccelerator` where `torch-tpu` is installed. Its strategy keeps each parameter
  the same object, autocasts on the device, and saves from the host.
changelog:
  fabric:
    - Added experimental support for one TPU chip through TorchTPU
edits:
  fabric/accelerators/torchtpu.py: [TorchTPUAccelerator.setup_device]
  fabric/connector.py:
    - _Connector._choose_auto_accelerator
    - _Connector._set_parallel_devices_and_init_accelerator
    - _Connector._init_strategy
    - _Connector._check_and_init_precision
tests:
  tests_fabric/strategies/test_torchtpu.py:
    - test_one_chip_trains_tied_weights_as_a_cpu_does
    - test_half_precision_takes_effect
    - test_what_torchtpu_lacks_is_refused
    - test_two_backends_are_refused
