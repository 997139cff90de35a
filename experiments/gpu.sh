#!/usr/bin/env bash
# The CUDA tests and the GPU benchmarks. Run it from the repository's root, with kgzoo[dev] installed.
# Its arguments go to the benchmark of the layers, such as --results FILE. SOURCES names the path models' data.
set -euo pipefail
python -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)'
timeout 240 python -m pytest tests/models/test_devices.py -k cuda -q
timeout 120 python -m experiments.benchmark --device cuda --skip small --seconds 0.3 --threads 8 "$@"

runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT
for source in ${SOURCES:-wn18rr fb15k-237 ml-100k}; do
    # A step costs about the same after a short fit as after a whole one.
    run=$runs/$(basename "$source")
    timeout 240 python -m kgzoo fit --data.source "$source" --out "$run" --refit false --wandb disabled \
        --trainer.accelerator cuda --trainer.max_epochs 3 --trainer.limit_train_batches 100 > /dev/null
    timeout 60 python -m experiments.path_speed "$run" --device cuda
done
