#!/bin/sh
# Builds the core and its kernels with sanitizers, and runs tests on them.
# Usage: sanitize.sh address|thread JOBS, with the development tools on PATH.
set -eu
kind=$1 jobs=$2
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/$kind
compiler=${CXX:-g++}
case $kind in
  address) flags="-fsanitize=address,undefined -fno-sanitize-recover=all" ;;
  thread) flags="-fsanitize=thread" ;;
  *) echo "usage: $0 address|thread JOBS" >&2 && exit 2 ;;
esac

cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-Og -g1 $flags" \
  -DPython_EXECUTABLE="$(command -v python)" -DTEGULA_BUILD_PYTHON=ON -DTEGULA_BUILD_TESTS=ON \
  -DTEGULA_PACKAGE_PARENT="$build/site"
export TEGULA_CACHE_DIR="$build/kernel-cache"

if [ "$kind" = thread ]; then
  cmake --build "$build" --parallel "$jobs" --target concurrency_test
  # TSan cannot see how OpenMP's threads synchronise, nor map its memory under a wide ASLR.
  CXX="$compiler $flags" OMP_NUM_THREADS=1 TSAN_OPTIONS=halt_on_error=1 \
    setarch -R "$build/tests/cpp/concurrency_test"
  exit
fi

cmake --build "$build" --parallel "$jobs" --target _core
(cd "$root/python" && find tegula -name '*.py' -exec cp --parents -t "$build/site" {} +)
runtimes=
for library in libasan.so libubsan.so libstdc++.so; do
  runtimes="$runtimes $($compiler -print-file-name=$library)"
done
# Python keeps much until it exits, so leaks are left to the test of flat memory.
cd "$root" && LD_PRELOAD=$runtimes ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  CXX="env -u LD_PRELOAD $compiler $flags" PYTHONPATH=$build/site \
  python -m pytest --quiet --capture=sys --numprocesses "$jobs" -m "not cuda" ${TESTS:-\
  tests/python/test_fuzz.py tests/python/test_export.py tests/python/test_tracing_rules.py}
