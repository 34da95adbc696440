#!/usr/bin/env bash
# Runs ruff, mypy, the import rules and the tests. Further arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment "[dev]"
cd "$ROOT"
ruff check .
ruff format --check .
mypy
lint-imports
exec pytest --numprocesses 2 "$@"
