name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch's CUDA libraries
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: python run.py doctor
      - if: runner.os == 'Linux'
        run: python run.py lint
      - if: runner.os == 'Linux'
        run: python run.py site
      - run: python run.py test

  newest-python:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: python run.py quick
      - run: python run.py test -m slow tests/diagnose tests/teaching/homework/test_marks.py
      - name: Run two lessons with workers, which a fork server starts here
        run: python run.py test tests/project/test_notebooks.py -k "stored_output and (10_ or 11_)"

  oldest-packages:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      PIP_CONSTRAINT: ${{ github.workspace }}/tests/platforms/oldest.txt
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: python run.py quick
      - run: python run.py test -m slow tests/diagnose tests/teaching/homework/test_marks.py

  conda:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - run: course-utils doctor
      - run: pytest --numprocesses=2 -m "not slow and not lessons"
