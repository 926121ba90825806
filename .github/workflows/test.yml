name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm  # .ci/system-packages names Debian's packages
    timeout-minutes: 40
    env:
      AUTOSTM_REQUIRE_TOOLS: "1"  # only the tests of real scans skip: the scans are not in the repository
    steps:
      - uses: actions/checkout@v4
      - run: .ci/system-packages
      - name: Install the CPU build of PyTorch, where PyPI would give several GB of CUDA
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: make test
