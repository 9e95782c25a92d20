title: Gather predictions through sockets on one host
part_of: gather-predictions
fork_only: true
needs: [gather-batches, supervised-launch]
symptom: Gathering predictions takes longer than making them.
cause: Every rank's share goes through the devices to every rank.
change: >-
  On one host they travel through the launcher's sockets to rank 0. On a pod, only the ranks that need them read them.
changelog:
  pytorch:
    - Changed gathered predictions on one XLA host to travel through sockets
edits:
  pytorch/loops/prediction_loop__launcher.py: [_PredictionLoop._gatherer_class]
  pytorch/strategies/launchers/launcher.py: [_Launcher._gatherer_class]
  pytorch/strategies/launchers/xla__supervised.py: [_XLALauncher._gatherer_class]
tests: [tests_pytorch/callbacks/test_prediction_gathering.py]
