name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
        if: matrix.os == 'ubuntu-24.04'
      - run: make test

  wheel:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        # A wheel needs a C library at least as new as its builder's, so these are older systems.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
        python: ["3.10", "3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}-python${{ matrix.python }}
          path: dist/*.whl
