"""Turns a model's attributes back into its settings, for a live model and a saved one alike."""

from typing import Any

import numpy as np

from agentctl.agents.sb3.hyperparameters import NOISES

# SB3 fills these in itself, from the spaces and from n_steps.
_OWN_BUFFERS = ("stable_baselines3.common.buffers.", "sb3_contrib.")


def as_they_were_given(found: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    """The attributes, less what SB3's constructor made of them. `known` has its arguments."""
    given = dict(found)
    if "use_rms_prop" in known and "optimizer_class" not in found["policy_kwargs"]:
        # A2C keeps no trace of this argument, but for the optimizer that it picks.
        given["use_rms_prop"] = False
    for kind in ("replay", "rollout"):
        if str(found.get(f"{kind}_buffer_class")).startswith(_OWN_BUFFERS):
            given[f"{kind}_buffer_class"] = given[f"{kind}_buffer_kwargs"] = None
    return given


def noise_settings(class_name: str, mean: np.ndarray, std: np.ndarray) -> dict[str, Any]:
    """Returns an action noise as `noise_type` and `noise_std`, or {} if those cannot say it."""
    names = {kind.__name__: name for name, kind in NOISES.items()}
    if class_name not in names or np.ptp(std) != 0 or np.any(mean):
        return {}
    return {"noise_type": names[class_name], "noise_std": float(np.max(std))}
