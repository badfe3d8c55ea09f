"""The checks of what a training has recorded. They play nothing, and import nothing heavy."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, median

from agentctl.agents.checks import scales
from agentctl.agents.checks.advice import MORE_DATA, NO_PROGRESS, collapse, endless
from agentctl.agents.checks.findings import Checks, Fault, figure, has_connector
from agentctl.agents.checks.records import (
    DEVIATION,
    ENTROPY_LOSS,
    EXPLAINED,
    KL,
    MIN_DEVIATION,
    MIN_ENTROPY,
    MIN_POINTS,
    MIN_STEPS,
    VALUE_LOSS,
    Records,
)
from agentctl.agents.checks.samples import is_better
from agentctl.agents.metrics import keys
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.evaluation import STEP_CAP_WITHOUT_TIME_LIMIT

MIN_KL, MAX_KL = 2e-5, 0.15
# Adam moves a weight by about the learning rate in an update, and a new weight is about 0.1.
MIN_WEIGHT_TRAVEL = 0.05
USUAL_LEARNING_RATE, HIGH_LEARNING_RATE = 3e-4, 5e-3
# The explained variance of a smaller rollout is noise.
MIN_ROLLOUT = 128

CHECKS = Checks[Records]()


def _rate(value: float) -> dict[str, float]:
    return {"learning_rate": float(f"{value:.2g}")}


def _first_and_last(values: Sequence[float]) -> tuple[float, float]:
    """Returns the medians of a curve's first and last quarter."""
    quarter = len(values) // 4
    return median(values[:quarter]), median(values[-quarter:])


@CHECKS
def not_finite(run: Records) -> Fault | None:
    kind, _, cause = run.error.partition(": ")
    if not kind.endswith("NotFinite"):
        return None
    what, _, advice = cause.partition(". ")
    return Fault(f"The training failed, since {what}.", advice)


@CHECKS
def reward_scale(run: Records) -> Fault | None:
    if not run.has_huge_returns:
        return None
    loss = median(run.curve(VALUE_LOSS))
    evidence = f"value_loss is about {figure(loss)}, so the critic misses the returns by"
    return scales.reward_fault(f"{evidence} {figure(math.sqrt(loss))}.", run.settings)


@CHECKS
def observation_scale(run: Records) -> Fault | None:
    size = run.evaluation_metrics.get(keys.LARGEST_INPUT, 0)
    if not size > scales.MAX_INPUT or has_connector(run.settings, "normalize"):
        return None
    evidence = f"In evaluation, the model's largest input was about {figure(size)}."
    return scales.input_fault(evidence, run.settings)


@CHECKS
def action_scale(run: Records) -> Fault | None:
    low, high = (run.evaluation_metrics.get(key, 0) for key in keys.ACTION_BOUNDS)
    return scales.action_fault("An action", low, high, run.spec.agent.algo)


@CHECKS
def never_ends(run: Records) -> Fault | None:
    steps = run.step_count // run.spec.agent.n_envs
    is_endless = steps >= STEP_CAP_WITHOUT_TIME_LIMIT and not (run.episodes or run.spec.time_limit)
    if not (is_endless and run.spec.steps_envs and run.metrics.get("episode_count") == 0):
        return None
    return endless(f"No episode ended in {steps:,} steps of training.", run.spec.environment)


@CHECKS
def updates_unstable(run: Records) -> Fault | None:
    rate, divergences = run.learning_rate, run.curve(KL)
    if run.error.partition(": ")[0].endswith("Diverged"):
        evidence = "The training failed, since the model's numbers turned NaN or infinite."
    elif divergences and (typical := max(_first_and_last(divergences))) > MAX_KL and _is_poor(run):
        evidence = f"approx_kl is about {figure(typical)}, where a steady training has under 0.03."
    elif fall := _fall(run):
        evidence = fall
    elif rate and rate > HIGH_LEARNING_RATE and (run.has_stalled or _has_slipped(run)):
        evidence = f"The learning rate is {figure(rate)}, and the reward does not rise steadily."
    else:
        return None
    if rate is None:
        return Fault(evidence, "Lower the learning rate.")
    return Fault(evidence, "Lower the learning rate.", _rate(min(rate / 3, USUAL_LEARNING_RATE)))


def _is_poor(run: Records) -> bool:
    """Whether large updates may have done harm. With gSDE, approx_kl is large in good runs too."""
    return run.has_stalled or not run.hyperparameters.get("use_sde")


def _has_slipped(run: Records) -> bool:
    """Whether a tenth of a training has clearly earned less than an earlier one."""
    pairs = combinations(run.tenths, 2) if run.is_comparable else ()
    return any(is_better(earlier, later, 5) for earlier, later in pairs)


def _fall(run: Records) -> str | None:
    """Says so if a training has lost more than half of what it had gained."""
    if not (run.is_comparable and run.last and run.tenths):
        return None
    start, peak = run.untrained or run.tenths[0], max(run.tenths, key=fmean)
    halfway = (fmean(start) + fmean(peak)) / 2
    ends = [run.last, *([run.evaluation] if run.is_scored_as_trained and run.evaluation else [])]
    has_fallen = all(fmean(end) < halfway and is_better(peak, end, 4) for end in ends)
    if not (has_fallen and is_better(peak, start, 4)):
        return None
    rewards = map(figure, map(fmean, (start, peak, run.last)))
    return "The training reward rose from {} to {}, and fell back to {}.".format(*rewards)


@CHECKS
def updates_too_small(run: Records) -> Fault | None:
    rate, divergences = run.learning_rate, run.curve(KL)
    updates = run.metrics.get("learners/num_grad_updates_lifetime", 0)
    # A training that has got somewhere is blamed only for far less.
    is_flat = run.untrained and run.last and not is_better(run.last, run.untrained, 3)
    least = MIN_WEIGHT_TRAVEL if is_flat else MIN_WEIGHT_TRAVEL / 10
    is_long = run.step_count >= MIN_STEPS and updates >= MIN_POINTS
    if divergences and (typical := median(divergences)) < MIN_KL:
        if max(divergences) > 50 * MIN_KL:
            # It has moved, and then come to rest.
            return None
        evidence = f"approx_kl is about {figure(typical)}, where learning has about 0.01."
    elif rate is not None and is_long and rate * updates < least:
        evidence = (
            f"{updates:,.0f} updates at a learning rate of {figure(rate)} can move a weight by "
            f"about {figure(rate * updates)}."
        )
    else:
        return None
    evidence += " The policy has hardly changed."
    if run.has_huge_returns:
        # The critic's gradient takes all of max_grad_norm.
        return scales.reward_fault(evidence, run.settings)
    if rate is not None and rate < USUAL_LEARNING_RATE / 2:
        return Fault(evidence, "Raise the learning rate.", _rate(USUAL_LEARNING_RATE))
    for name, lowest, usual in (("clip_range", 0.02, 0.2), ("max_grad_norm", 0.01, 0.5)):
        if isinstance(value := run.hyperparameters.get(name), float | int) and value < lowest:
            return Fault(evidence, f"Raise {name}.", {name: usual})
    return Fault(evidence, "Train for longer, or make more updates from each rollout.")


@CHECKS
def policy_collapsed(run: Records) -> Fault | None:
    deviations, losses = run.curve(DEVIATION), run.curve(ENTROPY_LOSS)
    if not losses or run.hyperparameters.get("use_sde"):
        return None
    name, least = ("deviation", MIN_DEVIATION) if deviations else ("entropy", MIN_ENTROPY)
    first, last = _first_and_last(deviations or [-loss for loss in losses])
    # A good policy may become sure of itself too, but only after a while, and of its own accord.
    is_forced = run.hyperparameters.get("ent_coef", 0) < 0
    is_forced = is_forced or (run.untrained and first < (least if deviations else least / 100))
    if last >= least or not (run.has_stalled or is_forced):
        return None
    return collapse(f"The policy's {name} is down to {figure(last)}.", run.settings)


@CHECKS
def value_not_learning(run: Records) -> Fault | None:
    explained, losses = run.curve(EXPLAINED), run.curve(VALUE_LOSS)
    rollout = run.hyperparameters.get("n_steps", 0) * run.spec.agent.n_envs
    if not (explained and losses):
        return None
    # A critic whose output is the same for every state explains exactly nothing.
    is_flat = median(map(abs, explained)) < 1e-4 and (run.has_stalled or run.has_huge_returns)
    if rollout < MIN_ROLLOUT and not is_flat and run.hyperparameters.get("vf_coef"):
        return None
    first, last = _first_and_last(losses)
    # Once every episode earns the same, there is no variance to explain, and the loss is small.
    most = sorted(explained)[len(explained) * 9 // 10]
    weight = run.hyperparameters.get("vf_coef", 1)
    if weight and (most > 0.1 or last < first / 4):
        return None
    evidence = (
        f"The critic explains {max(median(explained), 0):.0%} of the variance of the returns, and "
        f"value_loss has gone from {figure(first)} to {figure(last)}."
    )
    if weight < 0.01:
        return Fault(evidence, "Give its loss more weight.", {"vf_coef": 0.5})
    if (run.learning_rate or 1) < USUAL_LEARNING_RATE / 10:
        return Fault(evidence, "Raise the learning rate.", _rate(USUAL_LEARNING_RATE))
    if last > 100 and not has_connector(run.settings, "scale_reward"):
        return scales.reward_fault(evidence, run.settings)
    if not run.has_stalled:
        return None
    return Fault(evidence, "See that the observation holds what the reward depends on.")


@CHECKS
def no_better_than_random(run: Records) -> Fault | None:
    if not run.has_stalled:
        return None
    return Fault(
        f"Its last episodes earned {figure(fmean(run.last))}, and its first, before it had learnt "
        f"anything, {figure(fmean(run.untrained))}.",
        NO_PROGRESS,
    )


@CHECKS
def overfits(run: Records) -> Fault | None:
    losses = run.curves.get(keys.VALIDATION_LOSS, ())
    if len(losses) >= MIN_POINTS and losses[-1] - min(losses) > max(abs(min(losses)) / 2, 0.1):
        evidence = "The loss on held-out episodes fell to {}, and rose to {}."
        return Fault(evidence.format(figure(min(losses)), figure(losses[-1])), MORE_DATA)
    scores = run.curve(keys.EVALUATION_RETURN)
    if not (scores and run.spec.other_envs.names_validation and run.untrained and run.last):
        return None
    start, end = fmean(run.untrained), fmean(run.last)
    first, last = scores[0], _first_and_last(scores)[1]
    # A harder validation env scores lower throughout, but still gains from what is learnt.
    is_left_behind = max(last - start, last - first) < (end - start) / 5
    if not (is_better(run.last, run.untrained, 4) and is_left_behind and last < end):
        return None
    return Fault(
        f"The training reward rose from {figure(start)} to {figure(end)}, while that on the "
        f"validation env went from {figure(first)} to {figure(last)}.",
        MORE_DATA,
    )


@CHECKS
def still_improving(run: Records) -> Fault | None:
    before, last = run.stretch(0.6, 0.8), run.stretch(0.8, 1)
    start = run.untrained or run.stretch(0, 0.2)
    if not (before and last and start and run.is_comparable and is_better(last, before, 3)):
        return None
    gain = fmean(last) - fmean(start)
    if fmean(last) - fmean(before) < gain / 12 or not is_better(last, start, 3):
        return None
    # As exploration fades, the training reward catches up with a policy that is done already.
    scores = run.curve(keys.EVALUATION_RETURN) if run.is_scored_as_trained else ()
    if len(set(scores[-2:])) == 1 and scores[-1] > fmean(last):
        return None
    if scores and max(scores[-2:]) - max(scores[: len(scores) * 6 // 10]) < gain / 20:
        return None
    is_off_policy = ALGORITHMS[run.spec.agent.algo].off_policy and run.is_scored_as_trained
    if is_off_policy and run.evaluation and not is_better(run.evaluation, last, 1):
        return None
    return Fault(
        f"The training reward rose from {figure(fmean(before))} to {figure(fmean(last))} in the "
        "last fifth of the steps.",
        "Train for longer.",
        {"steps": 2 * run.spec.steps} if run.spec.steps else {},
    )
