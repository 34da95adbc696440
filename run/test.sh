#!/usr/bin/env bash
# Runs ruff, mypy, the import rules and the tests. Further arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment "[dev]"
cd "$ROOT"
ruff check .
ruff format --check .
mypy &  # It takes a minute from cold, on one core.
types=$!
lint-imports
python -m compileall -q rbi tests  # The tests start hundreds of processes, which may not write bytecode.
pytest --numprocesses 2 "$@"
wait "$types"
