"""A seed gives the same weights and episodes on every processor, BLAS and number of threads."""

import json
import os
import platform
import subprocess
import sys

import pytest
from helpers import DATA, SUPPORT

from agentctl.agents.engines.fast.compiler.target import target

AVX2_KERNELS = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}
NO_AVX = {
    "NUMBA_CPU_NAME": "generic",
    "NUMBA_CPU_FEATURES": "",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    "MKL_CBWR": "COMPATIBLE",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Nehalem",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-FMA4,-AVX512F",
}
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 switches")


@pytest.mark.process
@pytest.mark.parametrize(
    ("switches", "threads"),
    [
        pytest.param({}, 2, id="this processor"),
        pytest.param(AVX2, 3, id="AVX2", marks=on_x86),
        pytest.param(NO_AVX, 1, id="no AVX", marks=on_x86),
    ],
)
def test_every_algorithm_gives_its_known_weights(switches, threads):
    """If kernels are meant to change these, raise `kernels.VERSION` and write the file anew."""
    # Without AVX-512, this processor's own kernels are those for AVX2, and are compiled already.
    if switches is AVX2 and target().has("avx512f"):
        switches = AVX2 | AVX2_KERNELS
    command = [sys.executable, SUPPORT / "known_weights.py", str(threads)]
    result = subprocess.run(command, env=os.environ | switches, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == json.loads((DATA / "known_weights.json").read_text())


@pytest.mark.parametrize("sampling", [[], ["--stochastic"]])
@pytest.mark.parametrize(("algo", "setting"), [("ppo", "use_sde=True"), ("sac", "tau=0.1")])
def test_an_evaluation_has_the_same_episodes_on_any_number_of_envs(cli, algo, setting, sampling):
    network = "policy_kwargs=dict(net_arch=[128,128],activation_fn=nn.ReLU)"
    flags = ["--set", setting, "--set", network, "--env-arg", "max_episode_steps=8"]
    run = cli.train(*flags, algo=algo, env="Pendulum-v1", steps=32, episodes=0)
    command = ["eval", "--from", run["id"], "--episodes", 33, "--engine", "fast", *sampling]
    first, *others = (cli.episodes(cli.json(*command, "--n-envs", n)) for n in (1, 5, 33))
    assert len({episode["reward"] for episode in first}) == 33
    assert others == [first, first]
