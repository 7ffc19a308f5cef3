#!/usr/bin/env bash
# Checks that the sdist builds a wheel offline, and that the wheel works outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

python -m build --sdist --no-isolation --outdir . "$checkout" >/dev/null
tar --extract --file tegula-*.tar.gz
(cd tegula-*/ && CCACHE_BASEDIR="$PWD" pip wheel --quiet --no-build-isolation --no-deps --no-index \
  --config-settings build-dir=build/dev --wheel-dir .. .)
python -m venv fresh
fresh/bin/pip install --quiet tegula-*.whl
TEGULA_CACHE_DIR="$work/cache" fresh/bin/python "$checkout/examples/01_add_rms_quant.py" | tail -n 2
test -f fresh/lib/python*/site-packages/tegula/ops.pyi
shim=tegula/torch/device/shim
diff --recursive "$checkout/python/$shim" fresh/lib/python*/site-packages/$shim
