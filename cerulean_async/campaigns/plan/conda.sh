# shellcheck shell=bash
# Activates the conda environment that $cerulean_conda_env names, or fails.
if ! command -v conda >/dev/null && command -v module >/dev/null; then
    module load anaconda || true
fi
if command -v conda >/dev/null; then
    eval "$(conda shell.bash hook)"
    conda activate "${cerulean_conda_env:?}"
elif [[ -x ${cerulean_conda_env:?}/bin/python ]]; then
    export CONDA_PREFIX=$cerulean_conda_env PATH=$cerulean_conda_env/bin:$PATH
else
    echo "conda_env: conda is not on PATH, and there is no $cerulean_conda_env/bin/python; load conda in setup" >&2
    false
fi
