#!/usr/bin/env bash
# bash run.sh [ARGS]   set up .venv, then: outfold run ARGS
# bash run.sh test     set up .venv, then lint, check types and run the tests
#
# OUTFOLD_PYTHON=python uses that interpreter's own packages instead of .venv, as on Kaggle or Colab.
# PYTHON chooses the interpreter that makes .venv.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${OUTFOLD_PYTHON:-$here/.venv/bin/python}

install() {  # extras
    local project=(--editable "$here${1:+[$1]}")
    if [[ -n ${OUTFOLD_PYTHON:-} ]]; then
        "$python" -m pip install --quiet "${project[@]}"
        return
    fi
    local stamp
    stamp=$here/.venv/installed-$1-$(cat "$here/constraints.txt" "$here/pyproject.toml" | cksum | cut -d' ' -f1)
    [[ -f $stamp ]] && return
    [[ -x $here/.venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$here/.venv"
    echo "Installing outfold${1:+[$1]} into $here/.venv" >&2
    "$python" -m pip install --quiet --constraint "$here/constraints.txt" "${project[@]}"
    touch "$stamp"
}

if [[ ${1:-} == test ]]; then
    install dev
    cd "$here"
    "$python" -m ruff check .
    "$python" -m ruff format --check .
    "$python" -m mypy
    exec "$python" -m pytest -q --numprocesses 2 "${@:2}"
fi

install ""
extras=$("$python" -m outfold.extras "$@")
[[ -z $extras ]] || install "$extras"
exec "$python" -m outfold run "$@"
