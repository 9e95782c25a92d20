title: Keep all-reduces on XLA to what the TPU compiler accepts
fork_only: true
after: [collectives]
symptom: >-
  Gathering, broadcasting or averaging a `complex64` tensor aborts the process in the TPU compiler. After a collective
  with `pin_layout=False`, as in FSDP with unpinned layouts, XLA refuses the graph that also holds one of Lightning's.
cause: The compiler can't sum complex numbers across cores, and wants all or none of a graph's all-reduces pinned.
change: >-
  `xm.all_reduce` sums a complex tensor's real and imaginary parts, and starts the graph when `pin_layout` changes.
  It leaves `float64` unpinned, as the compiler does.
changelog:
  fabric:
    - Fixed collectives on XLA for `complex64` and `float64` tensors, and beside collectives with `pin_layout=False`
edits:
  fabric/accelerators/xla__all_reduce.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_all_reduce.py]
