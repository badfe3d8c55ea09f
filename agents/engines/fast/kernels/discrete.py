"""The distributions of discrete actions: samples, log-probabilities, and their gradients.

A categorical action has one or more parts, whose logits stand side by side. `ends` has the column
after each part's last.
"""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Ints
from agentctl.agents.engines.fast.kernels.elementary import exp, log, sigmoid

# The logit that sb3-contrib gives an illegal action.
ILLEGAL = -1e8


@kernel("(n,m) (n,m)")
def apply_masks(logits: Floats, masks: Floats) -> None:
    for i in range(logits.shape[0]):
        for j in range(logits.shape[1]):
            if masks[i, j] == 0:
                logits[i, j] = ILLEGAL


@kernel("(n,parts) (n,m) (parts) (draws) (1)")
def sample_categorical(
    actions: Floats, logits: Floats, ends: Ints, uniforms: Doubles, start: Ints
) -> None:
    """Draws each part's action as torch does: the largest probability / exponential noise.

    `uniforms` has a number for each logit of a rollout, in which these rows begin at `start[0]`.
    """
    first, draw = 0, start[0] * logits.shape[1]
    for part in range(len(ends)):
        for i in range(len(actions)):
            best, highest = first, 0.0
            for j in range(first, ends[part]):
                score = logits[i, j] - log(-log(1 - uniforms[draw]))
                if j == first or score > highest:
                    best, highest = j, score
                draw += 1
            actions[i, part] = best - first
        first = ends[part]


@kernel("(n,m) (n,m) (parts)")
def softmax(probabilities: Floats, logits: Floats, ends: Ints) -> None:
    """Writes each part's probabilities, and turns `logits` into log-probabilities.

    An illegal action stays illegal.
    """
    first = 0
    for end in ends:
        for i in range(len(logits)):
            highest, odds = logits[i, first], 0.0
            for j in range(first, end):
                highest = logits[i, j] if logits[i, j] > highest else highest
            for j in range(first, end):
                probabilities[i, j] = own = exp(logits[i, j] - highest)
                odds += own
            log_odds, scale = highest + log(odds), 1 / odds
            for j in range(first, end):
                probabilities[i, j] *= scale
                logits[i, j] = ILLEGAL if logits[i, j] == ILLEGAL else logits[i, j] - log_odds
        first = end


@kernel("(n) (n,parts) (n,m) (n,m) (n,parts) (parts)")
def categorical_log_probs(
    log_probs: Floats,
    entropies: Floats,
    probabilities: Floats,
    logits: Floats,
    actions: Floats,
    ends: Ints,
) -> None:
    for i in range(len(logits)):
        first, log_prob = 0, 0.0
        for part in range(len(ends)):
            entropy, chosen = 0.0, first + int(actions[i, part])
            for j in range(first, ends[part]):
                logit = 0.0 if logits[i, j] == ILLEGAL else logits[i, j]
                entropy -= probabilities[i, j] * logit
                log_prob += logit * (j == chosen)
            entropies[i, part], first = entropy, ends[part]
        log_probs[i] = log_prob


@kernel("(n,m) (n) (n,parts) (n,m) (n,m) (n,parts) (parts)")
def categorical_backward(
    grads: Floats,
    log_prob_grads: Floats,
    entropy_grad: float,
    entropies: Floats,
    probabilities: Floats,
    logits: Floats,
    actions: Floats,
    ends: Ints,
) -> None:
    for i in range(len(logits)):
        first = 0
        for part in range(len(ends)):
            chosen = first + int(actions[i, part])
            for j in range(first, ends[part]):
                probability, logit = probabilities[i, j], logits[i, j]
                grad = log_prob_grads[i] * ((j == chosen) - probability)
                grad -= entropy_grad * probability * (logit + entropies[i, part])
                grads[i, j] = 0.0 if logit == ILLEGAL else grad
            first = ends[part]


@kernel("(n,m) (n,m) (draws,m) (1)")
def sample_bernoulli(actions: Floats, logits: Floats, uniforms: Floats, start: Ints) -> None:
    for i in range(actions.shape[0]):
        for j in range(actions.shape[1]):
            actions[i, j] = uniforms[start[0] + i, j] < sigmoid(logits[i, j])


@kernel("(n) (n,m) (n,m) (n,m)")
def bernoulli_log_probs(
    log_probs: Floats, entropies: Floats, logits: Floats, actions: Floats
) -> None:
    for i in range(logits.shape[0]):
        log_prob = 0.0
        for j in range(logits.shape[1]):
            logit = logits[i, j]
            softplus = max(logit, 0.0) + log(1 + exp(-abs(logit)))
            log_prob += actions[i, j] * logit - softplus
            entropies[i, j] = softplus - sigmoid(logit) * logit
        log_probs[i] = log_prob


@kernel("(n,m) (n) (n,m) (n,m)")
def bernoulli_backward(
    grads: Floats, log_prob_grads: Floats, entropy_grad: float, logits: Floats, actions: Floats
) -> None:
    for i in range(logits.shape[0]):
        for j in range(logits.shape[1]):
            chance = sigmoid(logits[i, j])
            grad = log_prob_grads[i] * (actions[i, j] - chance)
            grads[i, j] = grad - entropy_grad * logits[i, j] * chance * (1 - chance)
