#!/bin/sh
# Install PETSc from conda-forge, then run both examples on 1 and on 2 ranks and compare the answers.
# It needs micromamba, or CONDA=mamba or CONDA=conda. The first argument is the environment's folder.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
prefix=${1:-$here/../../.venv-petsc}
case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac

if [ ! -x "$prefix/bin/mpiexec" ]; then
  "${CONDA:-micromamba}" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    python=3.11 pip mpich mpi4py petsc4py
fi
"$prefix/bin/python" -m pip install --quiet --editable "$here/../.."

answers=$(mktemp -d)
trap 'rm -r "$answers"' EXIT
# Both ranks are on this machine, so they talk through shared memory and need no network.
export UCX_TLS=self,sm FI_PROVIDER=shm OMP_NUM_THREADS=1 MPIEXEC_TIMEOUT=300
for ranks in 1 2; do
  "$prefix/bin/mpiexec" -launcher fork -hosts 127.0.0.1 -n $ranks \
    "$prefix/bin/python" -m mpi4py "$here/check.py" "$answers/first.npz"
done
