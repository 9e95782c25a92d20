title: Let the threads that a rank starts act for that rank on TPU v2 and v3
part_of: rank-zero
fork_only: true
needs: [thread-rank]
symptom: >-
  A dataset that asks for its ordinal gets that of its process's first device, and a helper thread of rank 1 passes for
  rank 0.
cause: A new thread knows neither the rank nor the device of the one that started it.
change: "`Thread.start` passes both on."
changelog:
  fabric:
    - Fixed new threads acting for the first rank of their process on TPU v2 and v3
  pytorch:
    - Fixed new threads acting for the first rank of their process on TPU v2 and v3
edits:
  fabric/accelerators/xla__threads.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_rank.py]
