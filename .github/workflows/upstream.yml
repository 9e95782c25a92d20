name: Watch Lightning releases

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  amended-methods:
    name: Has the newest Lightning changed a method that we amend?
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install . && pip install --upgrade --no-deps lightning
      - name: Name each changed method, and fail if there is one
        shell: bash
        run: lightning-tpu doctor | tee -a "$GITHUB_STEP_SUMMARY"
