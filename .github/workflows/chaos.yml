name: Inject faults (emulated)

# Too long to run on each push
on:
  schedule:
    - cron: "17 5 * * 5"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  chaos:
    name: Is anything lost to a fault or an interruption? (${{ matrix.backend }})
    runs-on: ubuntu-latest
    timeout-minutes: 130
    strategy:
      fail-fast: false
      matrix:
        include:
          - { backend: xla }
          - { backend: torchtpu, pin: torch==2.13.0 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make chaos BACKEND=${{ matrix.backend }} PIN=${{ matrix.pin }}
