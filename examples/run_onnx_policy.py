"""Plays an exported policy with neither torch nor agentctl.

    agentctl export RUN -o policy.onnx
    python run_onnx_policy.py policy.onnx

The env must be registered, need no wrappers, and observe an array or a Dict of arrays.
"""

import json
import os
import sys

# Otherwise onnxruntime reports to Microsoft. It reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import gymnasium as gym
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
facts = session.get_modelmeta().custom_metadata_map
if facts["agentctl.wrappers"] != "[]":
    sys.exit(f"Add these wrappers to the env below: {facts['agentctl.wrappers']}")
env = gym.make(facts["agentctl.env"], **json.loads(facts["agentctl.env_args"]))
print("record", facts["agentctl.record"])

inputs = {tensor.name: tensor for tensor in session.get_inputs()}
output_names = [tensor.name for tensor in session.get_outputs()]


def batch_of_one(name, value):
    kind = inputs[name].type.removeprefix("tensor(").removesuffix(")")
    dtype = "float32" if kind == "float" else kind
    return np.broadcast_to(np.asarray(value, dtype), [1, *inputs[name].shape[1:]])


for seed in range(1_000_000, 1_000_003):
    observation, _ = env.reset(seed=seed)
    # Every state begins an episode as zeros.
    state = {name: 0 for name in inputs if name.startswith("state.")}
    reward, total, is_over = 0.0, 0.0, False
    while not is_over:
        values = {"observation": observation, "reward": reward, **state}
        if isinstance(observation, dict):
            values |= {f"observation.{key}": part for key, part in observation.items()}
        if "action_masks" in inputs:
            values["action_masks"] = env.get_wrapper_attr("action_masks")()
        results = session.run(None, {name: batch_of_one(name, values[name]) for name in inputs})
        outputs = dict(zip(output_names, results, strict=True))
        state = {name: outputs[f"next_{name}"] for name in state}
        observation, reward, terminated, truncated, _ = env.step(outputs["action"][0])
        total, is_over = total + reward, terminated or truncated
    print(f"seed {seed}: {total}")
