"""gSDE (Raffin et al., 2021), whose noise is a random linear map of the actor's features.

The map and its deviations have a row for each action, and a column for each feature.
"""

import numpy as np

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, helper
from agentctl.agents.engines.fast.kernels.elementary import LOG_2_PI, clip, exp, log, tanh
from agentctl.agents.engines.fast.kernels.gaussian import EPSILON

# SB3 keeps squashed actions within this, so that they can be unsquashed.
MAX_SQUASHED = 1 - 2.0**-23


@kernel("(m,f) (m,f) (m,f)")
def deviations(stds: Floats, slopes: Floats, log_stds: Floats, uses_expln: bool) -> None:
    """Each deviation, and its derivative by `log_stds`."""
    for j in range(stds.shape[0]):
        for k in range(stds.shape[1]):
            log_std = log_stds[j, k]
            if uses_expln and log_std > 0:
                above = 1 + (log_std + EPSILON)
                stds[j, k], slopes[j, k] = log(above) + 1, 1 / above
            else:
                stds[j, k] = slopes[j, k] = exp(log_std)


@kernel("(n,m) (n,m) (n,f) (m,f) (n,f,m)")
def explore(
    actions: Floats,
    means: Floats,
    features: Floats,
    stds: Floats,
    normals: Floats,
    mean_limit: float,
    is_squashed: bool,
) -> None:
    """Writes gSDE's actions, with an exploration matrix of its own for each env."""
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            action = clip(means[i, j], -mean_limit, mean_limit)
            for k in range(features.shape[1]):
                action += features[i, k] * stds[j, k] * normals[i, k, j]
            actions[i, j] = tanh(action) if is_squashed else action


@helper
def _unsquashed(action: float) -> float:
    action = clip(np.float64(action), -MAX_SQUASHED, MAX_SQUASHED)
    return log((1 + action) / (1 - action)) / 2


@kernel("(n) (n,m) (n,m) (n,m) (n,m)")
def log_probs_by_variance(
    log_probs: Floats,
    entropies: Floats,
    means: Floats,
    variances: Floats,
    actions: Floats,
    mean_limit: float,
    is_squashed: bool,
) -> None:
    """Writes the log-probabilities and entropies of actions under a Gaussian.

    A squashed Gaussian has no entropy in closed form, so SB3 estimates it from the sample.
    """
    for i in range(actions.shape[0]):
        log_prob = 0.0
        for j in range(actions.shape[1]):
            action, variance = actions[i, j], variances[i, j] + EPSILON
            error = _unsquashed(action) if is_squashed else action
            error -= clip(means[i, j], -mean_limit, mean_limit)
            log_scale = (log(variance) + LOG_2_PI) / 2
            own = -error * error / (2 * variance) - log_scale
            if is_squashed:
                action = clip(action, -MAX_SQUASHED, MAX_SQUASHED)
                own -= log(1 - action * action + EPSILON)
            entropies[i, j] = -own if is_squashed else log_scale + 0.5
            log_prob += own
        log_probs[i] = log_prob


@kernel("(n,m) (n,m) (n) (n,m) (n,m) (n,m)")
def log_probs_backward(
    mean_grads: Floats,
    variance_grads: Floats,
    log_prob_grads: Floats,
    entropy_grad: float,
    means: Floats,
    variances: Floats,
    actions: Floats,
    is_squashed: bool,
) -> None:
    """Writes the gradients of `log_probs_by_variance`, for actions taken earlier, as in PPO."""
    for i in range(actions.shape[0]):
        grad = log_prob_grads[i] - entropy_grad * is_squashed
        for j in range(actions.shape[1]):
            action, variance = actions[i, j], variances[i, j] + EPSILON
            error = (_unsquashed(action) if is_squashed else action) - means[i, j]
            mean_grads[i, j] = grad * error / variance
            by_entropy = 0.0 if is_squashed else entropy_grad
            variance_grads[i, j] = (
                (grad * (error * error / variance - 1) + by_entropy) / variance / 2
            )


@kernel("(n,m) (n,m) (n,m)")
def squash(actions: Floats, means: Floats, noise: Floats, mean_limit: float) -> None:
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            actions[i, j] = tanh(clip(means[i, j], -mean_limit, mean_limit) + noise[i, j])


@kernel("(n,m) (n,m) (n,m) (n,m) (1) (n,m) (n,m) (n,m)")
def sample_backward(
    mean_grads: Floats,
    noise_grads: Floats,
    variance_grads: Floats,
    action_grads: Floats,
    temperature: Doubles,
    means: Floats,
    variances: Floats,
    actions: Floats,
    mean_limit: float,
) -> None:
    """Writes the gradients through actions that `squash` has sampled, as in SAC.

    The loss is that of `gaussian.squashed_backward`.
    """
    log_prob_grad = temperature[0] / len(actions)
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            action, variance, mean = actions[i, j], variances[i, j] + EPSILON, means[i, j]
            score = (_unsquashed(action) - clip(mean, -mean_limit, mean_limit)) / variance
            slope = 1.0 - action * action
            grad = action_grads[i, j] * slope
            if abs(action) <= MAX_SQUASHED:
                grad += log_prob_grad * (2 * action * slope / (slope + EPSILON) - score)
            noise_grads[i, j] = grad
            mean_grads[i, j] = grad + log_prob_grad * score if abs(mean) < mean_limit else 0.0
            variance_grads[i, j] = log_prob_grad * (score * score - 1 / variance) / 2
