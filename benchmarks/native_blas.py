"""Puts torch on the best matrix kernels of this processor, and checks that by their rate.

    python benchmarks/native_blas.py

On x86 torch multiplies with MKL, which keeps its widest kernels for Intel's processors, whatever
MKL_ENABLE_INSTRUCTIONS says. With its vendor checks answered by a preloaded library, it goes by
the instruction set. NumPy's OpenBLAS always does, so its rate is the one to reach.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

VENDOR_CHECKS = """
int mkl_serv_intel_cpu_true(void) { return 1; }
int mkl_serv_intel_cpu(void) { return 1; }
int mkl_serv_cpuiszen(void) { return 0; }
"""
# Of OpenBLAS's rate. Kernels of half the width fall far below it where the width matters.
NATIVE_SHARE = 0.85
# A hidden layer of SAC, for one batch.
SIZE = 256


def rates():
    """The GFLOP/s of torch and of NumPy on one thread, each at its best."""
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    tensors = torch.ones(SIZE, SIZE), torch.ones(SIZE, SIZE)
    arrays = [tensor.numpy() for tensor in tensors]
    products = {"torch": lambda: tensors[0] @ tensors[1], "numpy": lambda: arrays[0] @ arrays[1]}
    with threadpool_limits(1):
        return {
            name: 2e-9 * SIZE**3 / min(timeit.repeat(product, number=1, repeat=500))
            for name, product in products.items()
        }


def rates_with(variables):
    command = [sys.executable, __file__, "--rates"]
    output = subprocess.check_output(command, env=os.environ | variables)
    return json.loads(output.splitlines()[-1])


def preloading(folder):
    """The variables that preload the vendor checks. None without Linux and a C compiler."""
    if sys.platform != "linux":
        return None
    library = Path(folder, "vendor_checks.so")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    try:
        subprocess.run(command, input=VENDOR_CHECKS, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return {"LD_PRELOAD": str(library)}


def native_blas(folder):
    """The variables for native kernels, or None if none reach them, and a sentence about that."""
    usual = rates_with({})
    variables = preloading(folder)
    native = rates_with(variables) if variables else usual
    target = max(usual["numpy"], native["numpy"])
    text = f"torch multiplies at {usual['torch']:.0f} GFLOP/s as installed"
    if variables:
        text += f", and at {native['torch']:.0f} without MKL's vendor checks"
    else:
        text += " (lifting MKL's vendor checks needs Linux and cc)"
    text += f". OpenBLAS does {target:.0f}."
    if max(native["torch"], usual["torch"]) < NATIVE_SHARE * target:
        return None, f"{text} torch could NOT be put on native kernels, so those rows are left out."
    return (variables if native["torch"] > usual["torch"] else {}), text


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(rates()))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            print(native_blas(temporary)[1])
