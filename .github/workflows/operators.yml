name: Test operators (emulated)

# Too long to run on each push
on:
  schedule:
    - cron: "17 5 * * 5"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-operators:
    name: Does the device compute what the CPU computes? (${{ matrix.backend }}, ${{ matrix.pin }})
    runs-on: ubuntu-latest
    timeout-minutes: 190
    strategy:
      fail-fast: false
      matrix:
        include:
          - { backend: xla, pin: torch==2.8.* torch-xla==2.8.* }
          - { backend: xla, pin: torch==2.9.* torch-xla==2.9.* }
          - { backend: torchtpu, pin: torch==2.13.0 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test-operators BACKEND=${{ matrix.backend }} PIN='${{ matrix.pin }}'
