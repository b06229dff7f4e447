#!/usr/bin/env bash
# bash run.sh [ARGS]        set up .venv, then: outfold run ARGS
# bash run.sh test          set up .venv, then lint, check types and run the tests
# bash run.sh test-oldest   run the tests in .venv/oldest, on the lowest version of Python and of each dependency
#
# OUTFOLD_PYTHON=python uses that interpreter's own packages instead of .venv, as on Kaggle or Colab.
# PYTHON chooses the interpreter that makes .venv. The default is the one in .python-version, or else python3.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${OUTFOLD_PYTHON:-$here/.venv/bin/python}

make_environment() {  # folder, preferred version
    [[ -x $1/bin/pip ]] && return
    local preferred=python$2
    "$preferred" --version &> /dev/null || preferred=python3
    "${PYTHON:-$preferred}" -m venv "$1"
}

install() {  # extras
    local stamp pins=()
    stamp=$here/.venv/installed-$(cat "$here/constraints.txt" "$here/pyproject.toml" - <<< "$python $1" | cksum | cut -d' ' -f1)
    if [[ -f $stamp ]] && "$python" -c "import outfold.cli" 2> /dev/null; then return; fi
    if [[ -z ${OUTFOLD_PYTHON:-} ]]; then
        make_environment "$here/.venv" "$(< "$here/.python-version")"
        pins=(--constraint "$here/constraints.txt")
    fi
    echo "Installing outfold${1:+[$1]} for $python" >&2
    "$python" -m pip install --quiet ${pins[@]+"${pins[@]}"} --editable "$here${1:+[$1]}"
    mkdir -p "$here/.venv" && touch "$stamp"
}

if [[ ${1:-} == test ]]; then
    install dev
    cd "$here"
    "$python" -m ruff check .
    "$python" -m ruff format --check .
    "$python" -m mypy
    "$python" -m compileall -q src  # Or each process that a test starts may compile it again.
    exec "$python" -m pytest -q --numprocesses 2 --dist worksteal "${@:2}"
fi

if [[ ${1:-} == test-oldest ]]; then
    cd "$here"
    oldest=.venv/oldest
    version=$(sed -n 's/^requires-python = ">=\(.*\)"$/\1/p' pyproject.toml)
    PYTHON=${PYTHON:-python$version} make_environment "$oldest" "$version"  # The old libraries have no builds for a new one.
    sed -n 's/^    "\(.*\)>=\(.*\)",$/\1==\2.*/p' pyproject.toml > "$oldest/floors.txt"
    extras=cleaning,bilstm,ray,decoder,lightgbm,test  # simpletransformers needs newer versions.
    "$oldest/bin/pip" install --quiet --constraint "$oldest/floors.txt" --editable ".[$extras]"
    # New libraries warn about the old ones beside them.
    exec "$oldest/bin/python" -m pytest -q -W default::FutureWarning --numprocesses 2 --dist worksteal "${@:2}"
fi

install ""
extras=$("$python" -m outfold.cli.extras "$@")
[[ -z $extras ]] || install "$extras"
exec "$python" -m outfold run "$@"
