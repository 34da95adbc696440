# Sourced by the other scripts: `use_environment EXTRAS` creates .venv when needed, and puts it on the PATH.
# RBI_VENV names another environment. A torch that is already in it is left alone.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local extras=$1 venv=${RBI_VENV:-$ROOT/.venv} python=${PYTHON:-python3}
    local stamp="$venv/rbi-installed${extras//[^a-z]/-}"
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "Error: rbi needs Python 3.11 or later. Name one, as in: PYTHON=python3.12 $0" >&2
            exit 2
        fi
        echo "Creating $venv" >&2
        "$python" -m venv "$venv"
    fi
    if ! cmp -s "$ROOT/pyproject.toml" "$stamp"; then
        echo "Installing rbi and what it needs. This takes a few minutes, once." >&2
        local install=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
        if ! "$venv/bin/python" -m pip show torch >/dev/null 2>&1; then
            "${install[@]}" --constraint "$ROOT/run/constraints.txt" torch >&2
        fi
        "${install[@]}" --editable "$ROOT$extras" >&2
        cp "$ROOT/pyproject.toml" "$stamp"
    fi
    PATH="$(cd "$venv/bin" && pwd):$PATH"
}
