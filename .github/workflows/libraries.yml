name: Test libraries (emulated)

# These install each library's newest release, so they can fail without any change here
on:
  schedule:
    - cron: "43 5 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-libraries:
    name: Do scripts on other libraries give what one device gives?
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test-libraries
      - name: Those that pin the oldest Lightning
        run: |
          oldest=$(PYTHONPATH=src python -c 'from lightning_tpu import supported; print(supported.OLDEST_LIGHTNING)')
          .venv-libraries/bin/python -m pip install --quiet "pytorch-lightning==$oldest" 'darts[torch]' neuralforecast 'torch==2.9.*'
          make test-libraries ARGS="-k 'darts or neuralforecast'"
