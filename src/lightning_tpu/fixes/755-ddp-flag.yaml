title: Run `strategy='ddp'` as the XLA strategy on a TPU
fork_only: true
symptom: A script that names DDP, as most GPU scripts do, is refused on a TPU.
cause: The connectors take the flag literally, although the XLA strategy does what DDP does.
change: >-
  An accelerator can say that it replaces DDP. Its own strategy is then chosen for each DDP name and for a plain
  `DDPStrategy`, with one line of information.
changelog:
  fabric:
    - Changed `strategy='ddp'` and its variants to select the XLA strategy on a TPU, where they were refused
  pytorch:
    - Changed `strategy='ddp'` and its variants to select the XLA strategy on a TPU, where they were refused
behaviour:
  - On a TPU, DDP's names and a plain `DDPStrategy` no longer raise `ValueError`. A subclass still does.
edits:
  fabric/accelerators/accelerator.py: [Accelerator._replaces_ddp]
  fabric/accelerators/xla__ddp.py: [XLAAccelerator._replaces_ddp]
  fabric/connector.py: [_Connector._check_strategy_and_fallback]
  pytorch/trainer/connectors/accelerator_connector.py: [_AcceleratorConnector._check_strategy_and_fallback]
removes:
  tests_fabric/test_connector.py: [test_unsupported_tpu_choice]
  tests_pytorch/accelerators/test_xla.py: [test_strategy_choice_tpu_str_ddp_spawn, test_tpu_invalid_raises]
  tests_pytorch/trainer/connectors/test_accelerator_connector.py: [test_unsupported_tpu_choice]
tests: [tests_pytorch/trainer/test_xla_ddp_flag.py]
