#!/usr/bin/env bash
# Runs clang-tidy on the PyTorch device's shim, which CMake does not build. Each folder is checked as
# it is compiled, in one unit, so that PyTorch's headers are read once. $1 is the number of jobs.
set -euo pipefail
cd "$(dirname "$0")/.."
shim=$PWD/python/tegula/torch/device/shim
torch=$(python -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
units=$(mktemp -d)
trap 'rm -rf "$units"' EXIT

for folder in "$shim"/*/; do
  for file in "$folder"*.cpp; do
    echo "#include \"${file#"$shim"/}\"  // NOLINT(bugprone-suspicious-include)"
  done >"$units/$(basename "$folder").cpp"
done
find "$units" "$shim" -maxdepth 1 -name '*.cpp' -print0 | xargs -0 -P "${1:-1}" -I{} \
  clang-tidy --quiet --config-file=.clang-tidy --checks=-misc-definitions-in-headers {} -- \
  -std=c++20 -DNDEBUG -I "$shim" -isystem "$torch/include"
