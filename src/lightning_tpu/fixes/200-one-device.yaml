title: Seed XLA devices, and start the runtime only when one is used
symptom: >-
  `seed_everything(0)` and `seed_everything(1)` give the same dropout masks. After a one-device Trainer or Fabric has
  been built, a launch on all cores raises "Runtime is already initialized".
cause: Nothing seeds the device's generator, and the one-device strategies ask for the device in `__init__`.
change: "`seed_everything` seeds the devices, at once or when the runtime starts. The strategies only name theirs."
changelog:
  fabric:
    - Fixed `seed_everything` not seeding XLA devices, and `SingleDeviceXLAStrategy` starting the runtime early
  pytorch:
    - Fixed `SingleDeviceXLAStrategy` starting the XLA runtime when it is built
behaviour:
  - Each rank's device has a random stream of its own, derived from the seed, where all had the same.
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.__init__, SingleDeviceXLAStrategy.root_device]
  fabric/utilities/seed.py: [seed_everything]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.__init__, SingleDeviceXLAStrategy.setup_environment]
tests: [tests_fabric/utilities/test_xla_random.py, tests_pytorch/trainer/test_xla_random.py]
