#!/usr/bin/env bash
# Usage: python.sh INTERPRETER SCRIPT [ARGUMENT...].
# The interpreter finds its packages from its real path.
exec "$(readlink -f "$1")" -B "${@:2}"
