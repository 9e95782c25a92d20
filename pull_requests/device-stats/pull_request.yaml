title: Read XLA memory statistics under their present names
after: [launch-by-fork]
symptom: "`DeviceStatsMonitor` raises `KeyError: 'kb_free'`."
cause: torch_xla now reports `bytes_used` and `bytes_limit`.
change: "`XLAAccelerator.get_device_stats` reads those, and gives megabytes as its keys say."
changelog:
  pytorch:
    - Fixed `DeviceStatsMonitor` raising `KeyError` on XLA
edits:
  pytorch/accelerators/xla.py: [XLAAccelerator.get_device_stats]
tests:
  tests_pytorch/accelerators/test_xla_stats.py: [test_device_stats_are_logged_in_megabytes]
