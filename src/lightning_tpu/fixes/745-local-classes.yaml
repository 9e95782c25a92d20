title: Send objects between XLA ranks although their class was made in a function
fork_only: true
needs: [broadcast, gather-writers, supervised-launch]
after: [host-flags, prediction-sockets]
symptom: >-
  Predicting raises "Can't pickle local object" for outputs such as pytorch-forecasting's, and so does `broadcast`.
cause: "`pickle` sends a class by its name, and the name of such a class leads nowhere."
change: >-
  A class from before the launch is found in the reader. One made in a worker is sent by value, through cloudpickle.
changelog:
  fabric:
    - Fixed `broadcast` and the launched function's result on XLA for objects whose class was made in a function
  pytorch:
    - Fixed predictions and `broadcast` on XLA for objects whose class was made in a function
edits:
  fabric/strategies/xla__local_classes.py: [XLAStrategy.broadcast]
  fabric/strategies/xla_fsdp__local_classes.py: [XLAFSDPStrategy.broadcast]
  pytorch/strategies/xla__local_classes.py: [XLAStrategy.broadcast, XLAStrategy._gather_objects]
tests: [tests_pytorch/trainer/test_xla_local_classes.py]
