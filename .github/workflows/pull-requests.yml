name: Verify the pull requests for Lightning (emulated)

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "47 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  verify:
    name: Lightning ${{ matrix.lightning }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        lightning: ["2.6.5", master]
    env:
      # The three reports on each change, and every pull request once a week
      ISSUE: ${{ (github.event_name == 'push' || github.event_name == 'pull_request') && '19035 18131 11417' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          path: lightning-tpu
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: Lightning-AI/pytorch-lightning
          ref: ${{ matrix.lightning }}
          path: pytorch-lightning
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Export each pull request alone, and check its size, lint and tests
        shell: bash
        working-directory: lightning-tpu
        run: make --silent verify-upstream LIGHTNING=../pytorch-lightning | tee -a "$GITHUB_STEP_SUMMARY"
      - name: The same for TorchTPU's series
        if: env.ISSUE == ''
        shell: bash
        working-directory: lightning-tpu
        run: make --silent verify-upstream BACKEND=torchtpu LIGHTNING=../pytorch-lightning | tee -a "$GITHUB_STEP_SUMMARY"
