title: Gather objects on XLA in blocks of fixed sizes
part_of: gather-predictions
after: [repeated-streams]
symptom: Gathering large predictions is slow, and each new size costs a compilation.
cause: "`xm.rendezvous` turns its payload into a list of Python integers, and pads it to the longest."
change: The bytes travel as 32-bit integers, in blocks of three sizes.
changelog:
  pytorch:
    - Fixed a compilation for each size of gathered predictions on XLA
edits:
  pytorch/strategies/xla__blocks.py: [XLAStrategy._gather_objects]
tests: [tests_pytorch/callbacks/test_prediction_gathering.py::test_objects_of_new_sizes_compile_nothing]
