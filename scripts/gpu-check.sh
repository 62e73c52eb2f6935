#!/bin/sh
# Everything that needs a real card. Each step runs even if one before it fails.
#
#   pip install '.[cuda13,test]' torch==2.13.0 'jax[cuda13]'
#   sh scripts/gpu-check.sh
set -u
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python}
export XLA_PYTHON_CLIENT_PREALLOCATE=false

# Without this, the tests in tests/gpu would pass on the emulator.
"$python" -m tensorsh --device gpu -c ':devices' || exit

failed=
"$python" -m pytest --device gpu -m 'not frameworks' || failed="$failed results"
"$python" -m pytest --device gpu -m frameworks -rs tests/gpu tests/test_interop.py ||
    failed="$failed exchange"
"$python" benchmarks/gpu.py || failed="$failed speed"

if [ -n "$failed" ]; then
    echo "failed:$failed" >&2
    exit 1
fi
echo "The GPU passed every check."
