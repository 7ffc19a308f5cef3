#!/bin/sh
# Runs a compiler's command line with less optimisation, since the last level given counts.
exec "$@" -O0
