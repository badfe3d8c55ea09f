"""What a training has recorded, in the terms that its checks ask about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from agentctl.agents.checks import scales
from agentctl.agents.checks.findings import Settings
from agentctl.agents.checks.samples import Rewards, is_better
from agentctl.agents.metrics import keys
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.training import TrainSpec

KL, EXPLAINED = "train/approx_kl", "train/explained_variance"
VALUE_LOSS, ENTROPY_LOSS, DEVIATION = "train/value_loss", "train/entropy_loss", "train/std"
LEARNING_RATE = "train/learning_rate"
# The share of successful episodes from which a task counts as solved.
SUCCESSFUL = 0.9
CURVES = (
    *(KL, EXPLAINED, VALUE_LOSS, ENTROPY_LOSS, DEVIATION, LEARNING_RATE),
    *(keys.EVALUATION_RETURN, keys.VALIDATION_LOSS),
)
# Below these, a training is a test of the plumbing, or too short to tell anything by.
MIN_STEPS, MIN_EPISODES, MIN_POINTS = 2_000, 5, 4
# Of a policy that still explores.
MIN_DEVIATION, MIN_ENTROPY = 0.1, 0.1


@dataclass(frozen=True)
class Records:
    """What is known of a training, over all the runs that it was resumed as."""

    spec: TrainSpec
    # The finite values of each of CURVES, in order.
    curves: Mapping[str, Sequence[float]]
    # The last value of each metric, and those of its final evaluation.
    metrics: Mapping[str, float]
    evaluation_metrics: Mapping[str, float]
    step_count: int
    # The step and the reward of its training episodes, or of an even sample of them.
    episodes: Sequence[tuple[int, float]]
    # The rewards of its first episodes, if it began with new weights.
    untrained: Rewards
    evaluation: Rewards
    # The last line of the error with which it failed.
    error: str

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.spec)

    @property
    def hyperparameters(self) -> Mapping[str, Any]:
        return self.spec.agent.hyperparameters

    def curve(self, key: str) -> Sequence[float]:
        """Returns a curve, or nothing if it is too short to judge."""
        values = self.curves.get(key, ())
        return values if len(values) >= MIN_POINTS and self.step_count >= MIN_STEPS else ()

    def stretch(self, start: float, end: float) -> Rewards:
        """Returns the training rewards between two shares of the steps, if there are enough."""
        low, high = start * self.step_count, end * self.step_count
        rewards = [reward for step, reward in self.episodes if low < step <= high]
        return rewards if len(rewards) >= MIN_EPISODES and self.step_count >= MIN_STEPS else ()

    @cached_property
    def tenths(self) -> list[Rewards]:
        return [found for at in range(10) if (found := self.stretch(at / 10, (at + 1) / 10))]

    @cached_property
    def last(self) -> Rewards:
        return self.stretch(0.9, 1) or self.stretch(0.75, 1) or self.stretch(0.5, 1)

    @property
    def is_comparable(self) -> bool:
        """Whether its rewards are all of one task, which a curriculum or a rival would change."""
        spec = self.spec
        is_self_play = bool(spec.scored_against) or bool(spec.past_opponents)
        return not (spec.callbacks or is_self_play)

    @property
    def is_scored_as_trained(self) -> bool:
        return self.is_comparable and len(self.spec.envs) == 1

    @cached_property
    def has_stalled(self) -> bool:
        """Whether it is known to have ended no better than it began."""
        if not (self.untrained and self.last and self.is_comparable):
            return False
        scores = [self.last, *([self.evaluation] if self.is_scored_as_trained else [])]
        return not any(is_better(rewards, self.untrained) for rewards in scores if rewards)

    @property
    def learning_rate(self) -> float | None:
        return max(self.curves.get(LEARNING_RATE, ()), default=None)

    @property
    def is_exploring(self) -> bool:
        """Whether it is known that its last policy drew varied actions."""
        if deviations := self.curves.get(DEVIATION):
            return deviations[-1] > MIN_DEVIATION
        return -self.curves.get(ENTROPY_LOSS, [0])[-1] > MIN_ENTROPY

    @property
    def has_huge_returns(self) -> bool:
        losses = self.curve(VALUE_LOSS)
        return bool(losses) and median(losses) > scales.MAX_RETURN**2
