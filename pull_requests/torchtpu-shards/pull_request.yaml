title: Shard models through TorchTPU with `ModelParallelStrategy`
after: [torchtpu-trainer-ddp]
backend: torchtpu
symptom: '`fully_shard` raises for a module that is on the CPU, and the ranks lack their variables.'
cause: It assigns to a parameter's `data`, which can't go from the CPU to a TPU.
change: The module moves to the chip before it is sharded, and the ranks start as those of DDP do.
changelog:
  fabric:
    - Added experimental support for `ModelParallelStrategy` through TorchTPU
  pytorch:
    - Added experimental support for `ModelParallelStrategy` through TorchTPU
edits:
  fabric/connector.py: [_Connector._init_strategy]
  pytorch/trainer/connectors/accelerator_connector.py: [_AcceleratorConnector._init_strategy]
tests:
  tests_fabric/strategies/test_torchtpu_shards.py: [test_fsdp2_resumes_into_a_trained_model]
  tests_pytorch/strategies/test_torchtpu_shards.py: [test_fsdp2_resumes_into_a_trained_module]
