"""An env on which the second trial of a search takes far longer than any other training."""

import time

from toy_envs import Toy


class SlowInTrialOne(Toy):
    def step(self, action):
        if self.np_random_seed == 900_001:
            time.sleep(0.02)
        return super().step(action)
