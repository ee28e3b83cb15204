#!/bin/sh
# Run speed.py, with the same arguments, in a throw-away environment that also holds the peers.
root=$(dirname "$0")/.. && python3 -m venv "$root/.venv-bench" && "$root/.venv-bench/bin/pip" install -q -e "$root" -r "$root/benchmarks/requirements.txt" && exec "$root/.venv-bench/bin/python" "$root/benchmarks/speed.py" "$@"
