title: Don't ask the cloud's metadata server on a machine without a TPU
symptom: >-
  With torch_xla installed, building any `Trainer` or `Fabric` sends a request with no time-out to the cloud's metadata
  server, even on a machine that has no TPU.
cause: torch_xla multiplies the number of chips by the cores per chip, and asks for the latter even at zero chips.
change: "`XLAAccelerator.auto_device_count` returns 0 when the PCI bus shows no chip."
changelog:
  fabric:
    - Fixed `XLAAccelerator` asking the cloud's metadata server on a machine without a TPU
edits:
  fabric/accelerators/xla.py: [XLAAccelerator.auto_device_count]
tests:
  tests_fabric/accelerators/test_xla_discovery.py: [test_devices_are_not_counted_without_chips]
