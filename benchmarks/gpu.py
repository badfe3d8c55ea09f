"""Checks `--device cuda`: reruns, resumes, and moving a model between the GPU and the CPU.

    python benchmarks/gpu.py [DEVICE]

It prints what came out the same, and exits with 1 if a command failed.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

from agentctl.cli.main import main as agentctl

ON_POLICY = "--set n_steps=64 --set batch_size=32"
OFF_POLICY = "--set learning_starts=32 --set batch_size=16 --set buffer_size=1000"
CASES = {
    "PPO": f"CartPole-v1 {ON_POLICY} --connector normalize",
    "PPO, gSDE": f"Pendulum-v1 {ON_POLICY} --set use_sde=True",
    "PPO, CNN": f"resume_envs:Pictures {ON_POLICY}",
    "PPO, subclass": f"CartPole-v1 {ON_POLICY} --algo own_logic.DecayingPPO --set decay=0.9",
    "RecurrentPPO": f"CartPole-v1 {ON_POLICY} --algo recurrent_ppo --set n_epochs=2",
    "DQN": f"CartPole-v1 {OFF_POLICY} --algo dqn",
    "SAC": f"Pendulum-v1 {OFF_POLICY} --algo sac",
    "TD3": f"Pendulum-v1 {OFF_POLICY} --algo td3 --set noise_type=normal --set noise_std=0.1",
}
INTERRUPTED = 130


def command(text, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert agentctl([*text.split(), "--json"]) == status, text
    return json.loads(out.getvalue())


def weights(run):
    return next(one["weights_sha256"] for one in run["checkpoints"] if one["name"] == "final")


def check(flags, device):
    train = (
        f"train sb3 {flags} --preset none --steps 256 --seed 0 --eval-episodes 2 "
        f"--device {device} --wrapper resume_envs.Tripwire(at=[70])"
    )
    # The wrapper interrupts only the first run in a folder.
    resumed = command(f"resume {command(train, INTERRUPTED)['id']}")
    run = command(train)
    assert run["provenance"]["device"] == resumed["provenance"]["device"] == device
    on_cpu = command(f"eval --from {run['id']} --device cpu --episodes 2")
    back = command(f"train sb3 --from {run['id']} --device cpu")
    command(f"train sb3 --from {back['id']} --device {device}")
    return {
        "same rerun": command(f"rerun {run['id']}")["rerun"]["same_weights"],
        "same resume": weights(resumed) == weights(run),
        "reward": run["reward"],
        "on the CPU": on_cpu["reward"],
        "note": resumed["notes"],
    }


def main(device="cuda"):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
    failures = 0
    for name, flags in CASES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["AGENTCTL_STORE"] = str(Path(folder, "store"))
            try:
                print(name, check(flags, device), flush=True)
            except AssertionError:
                traceback.print_exc()
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
