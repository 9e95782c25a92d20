title: Draw the progress bar once in a step on several XLA cores
fork_only: true
after: [supervised-launch]
symptom: In a small model, rank 0 spends a tenth of each step on the progress bar, and the other ranks wait for it.
cause: The bar is drawn for the new count, and again for the new metrics.
change: With `XLAStrategy`, it is drawn once, with both.
changelog:
  pytorch:
    - Changed `TQDMProgressBar` to draw once in a training step with `XLAStrategy`
edits:
  pytorch/callbacks/progress/tqdm_progress.py: [TQDMProgressBar.on_train_batch_end]
  pytorch/strategies/strategy__bar.py: [Strategy._draws_bar_once]
  pytorch/strategies/xla__bar.py: [XLAStrategy._draws_bar_once]
tests: [tests_pytorch/callbacks/test_xla_progress_bar.py]
