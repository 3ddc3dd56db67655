name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # recordings hold the prompts' exact text
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - run: uv sync --locked
      - run: uv run ruff check . && uv run ruff format --check . && uv run lint-imports
      - run: uv run mypy
      - name: The main commands, offline
        run: |
          uv run workbench test
          uv run workbench replay examples/trace.json --plain
          uv run workbench init "$RUNNER_TEMP/new project"
          uv run workbench record -- python -c "print('ran')"
      - name: All tests
        if: runner.os != 'Windows'
        run: uv run pytest
      - name: The tests that need no fork, signal or pseudo-terminal
        if: runner.os == 'Windows'
        run: uv run pytest tests/core tests/guardrails tests/prompts tests/protocols tests/view
