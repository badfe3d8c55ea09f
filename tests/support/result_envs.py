"""Envs whose results are easy to misreport."""

from fault_envs import Plain


class Bumps(Plain):
    """Reports `bumps` only at a step with a bump, which episodes of an even seed have twice."""

    length = 2

    def reset(self, *, seed=None, options=None):
        self.is_bumpy = seed is not None and seed % 2 == 0
        return super().reset(seed=seed)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"bumps": 1} if self.is_bumpy else {}


class FailsWhenScored(Plain):
    """Raises in the episodes of the final evaluation."""

    def reward(self, action):
        if self.np_random_seed == 1_000_000:
            raise KeyError("no <level> 1000000")
        return self.pay
