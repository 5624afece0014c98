#!/usr/bin/env bash
# Every check and benchmark that needs a GPU, with the plain deformable attention and then with the Triton kernel.
# The tests use synthetic data and download nothing. The benchmarks read ../shared/data.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python}
export PYTHONPATH=.:cli

"$python" -c "import torch; print(torch.cuda.get_device_name())"
for triton in 0 1; do
    echo "LTSS_TRITON=$triton"
    LTSS_TRITON=$triton "$python" -m pytest tests/train/ops/test_cuda.py
    LTSS_TRITON=$triton "$python" benchmarks/run.py step variants inference
done
