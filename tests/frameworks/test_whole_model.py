"""A real model's logits have the same bits however they are computed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks

SCRIPT = Path(__file__).parents[2] / "examples/models/smollm2.tsh"
PARIS, COLD = 7042, 4011  # In the model's vocabulary.


def test_smollm2_in_both_modes_on_one_thread_and_two(tmp_path):
    """The script itself checks a prompt alone against the batch."""
    hub = pytest.importorskip("huggingface_hub")
    files = ["config.json", "model.safetensors"]
    model = hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    results = []
    for mode in ("pynative", "graph"):
        for threads in ("1", "2"):
            path = tmp_path / f"{mode}{threads}.npy"
            source = f':run {SCRIPT}\nsave("{path}", f32(logits))'
            command = ["-m", "tensorsh", "--mode", mode, "--threads", threads, "-c", source, model]
            blas = {"OPENBLAS_NUM_THREADS": threads}
            subprocess.run([sys.executable, *command], env=os.environ | blas, check=True)
            results.append(np.load(path))
    assert results[0][:, -1].argmax(axis=-1).tolist() == [PARIS, COLD]
    assert len({logits.tobytes() for logits in results}) == 1
