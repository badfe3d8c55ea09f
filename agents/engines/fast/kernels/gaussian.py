"""Gaussian actions: those of PPO, with one learnt deviation, and the squashed ones of SAC."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Ints
from agentctl.agents.engines.fast.kernels.elementary import LOG_2_PI, clip, exp, log, tanh

# SB3's bounds for SAC's log deviations, and what it adds to keep logarithms finite.
LOG_STD_MIN, LOG_STD_MAX, EPSILON = -20.0, 2.0, 1e-6


@kernel("(n,m) (n,m) (m) (draws,m) (1)")
def sample_gaussian(
    actions: Floats, means: Floats, log_std: Floats, normals: Floats, start: Ints
) -> None:
    for j in range(actions.shape[1]):
        std = exp(log_std[j])
        for i in range(actions.shape[0]):
            actions[i, j] = means[i, j] + std * normals[start[0] + i, j]


@kernel("(n) (n,m) (n,m) (m) (n,m)")
def gaussian_log_probs(
    log_probs: Floats, entropies: Floats, means: Floats, log_std: Floats, actions: Floats
) -> None:
    for j in range(actions.shape[1]):
        precision, log_scale = exp(-log_std[j]), log_std[j] + LOG_2_PI / 2
        for i in range(actions.shape[0]):
            score = (actions[i, j] - means[i, j]) * precision
            log_probs[i] = (log_probs[i] if j else 0.0) - score * score / 2 - log_scale
            entropies[i, j] = log_scale + 0.5


@kernel("(n,m) (m) (n) (n,m) (m) (n,m)")
def gaussian_backward(
    grads: Floats,
    log_std_grads: Floats,
    log_prob_grads: Floats,
    entropy_grad: float,
    means: Floats,
    log_std: Floats,
    actions: Floats,
) -> None:
    for j in range(actions.shape[1]):
        precision, log_std_grad = exp(-log_std[j]), entropy_grad * len(actions)
        for i in range(actions.shape[0]):
            score = (actions[i, j] - means[i, j]) * precision
            grads[i, j] = log_prob_grads[i] * score * precision
            log_std_grad += log_prob_grads[i] * (score * score - 1)
        log_std_grads[j] = log_std_grad


@kernel("(n,m) (n) (n,m) (n,m) (n,m)")
def sample_squashed(
    actions: Floats, log_probs: Floats, means: Floats, log_stds: Floats, normals: Floats
) -> None:
    """tanh(mean + std * noise), and its log-probability."""
    for i in range(actions.shape[0]):
        log_prob = 0.0
        for j in range(actions.shape[1]):
            log_std, noise = clip(log_stds[i, j], LOG_STD_MIN, LOG_STD_MAX), normals[i, j]
            actions[i, j] = tanh(means[i, j] + exp(log_std) * noise)
            action = actions[i, j]
            log_prob -= (noise * noise + LOG_2_PI) / 2 + log_std
            log_prob -= log(1.0 - action * action + EPSILON)
        log_probs[i] = log_prob


@kernel("(n,m) (n,m) (n,m) (1) (n,m) (n,m) (n,m)")
def squashed_backward(
    mean_grads: Floats,
    log_std_grads: Floats,
    action_grads: Floats,
    temperature: Doubles,
    actions: Floats,
    log_stds: Floats,
    normals: Floats,
) -> None:
    """The gradients of a loss that has `action_grads`, plus temperature * mean(log_probs)."""
    log_prob_grad = temperature[0] / len(actions)
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            action, log_std = actions[i, j], log_stds[i, j]
            slope = 1.0 - action * action
            grad = (action_grads[i, j] + log_prob_grad * 2 * action / (slope + EPSILON)) * slope
            mean_grads[i, j] = grad
            is_clipped = log_std < LOG_STD_MIN or log_std > LOG_STD_MAX
            by_log_std = grad * exp(log_std) * normals[i, j] - log_prob_grad
            log_std_grads[i, j] = 0.0 if is_clipped else by_log_std


@kernel("(n,m) (n,m) (n,m)")
def smooth_actions(
    actions: Floats, outputs: Floats, normals: Floats, std: float, limit: float
) -> None:
    """TD3's target actions: tanh(outputs) with clipped noise."""
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            noise = clip(std * normals[i, j], -limit, limit)
            actions[i, j] = clip(tanh(outputs[i, j]) + noise, -1.0, 1.0)


@kernel("(n,m) (n,m)")
def tanh_backward(grads: Floats, actions: Floats) -> None:
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            grads[i, j] *= 1.0 - actions[i, j] * actions[i, j]
