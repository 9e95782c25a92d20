title: Find the learning rate from the loss of all XLA ranks
fork_only: true
needs: [collectives]
after: [supervised-launch]
symptom: "`lr_find` suggests another rate on several cores than on one device with the same global batch."
cause: It goes by the loss of rank 0's share of each batch.
change: On XLA it goes by the mean loss.
changelog:
  pytorch:
    - Fixed `lr_find` using the loss of a single XLA rank
edits:
  pytorch/strategies/strategy__tuning.py: [Strategy._tunes_on_mean_loss]
  pytorch/strategies/xla__tuning.py: [XLAStrategy._tunes_on_mean_loss]
  pytorch/tuner/lr_finder__loss.py: [_LRCallback.on_train_batch_end]
tests: [tests_pytorch/trainer/test_xla_lr_finder.py]
