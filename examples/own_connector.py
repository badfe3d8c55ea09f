"""A connector of your own, which changes the rewards that are trained on and logs a metric.

From this folder, the command line finds it too:

    agentctl train sb3 CartPole-v1 --connector 'own_connector.StayCentred(weight=0.5)'
"""

import numpy as np

from agentctl import api


class StayCentred(api.RewardConnector):
    """Charges CartPole for its distance from the middle of the track."""

    def __init__(self, weight: float = 0.1) -> None:
        self.weight = weight

    def transform(self, step: api.Step) -> np.ndarray:
        # Where an episode has ended, the observation already belongs to the next one.
        charges = np.where(step.dones, 0, self.weight * np.abs(step.observations[:, 0]))
        self.context.metrics.log_value("stay_centred/charge", charges.mean())
        return step.rewards - charges


# A run names this module, and whatever loads the run imports it. That must not train again.
if __name__ == "__main__":
    run = api.train(
        "CartPole-v1",
        preset="none",
        steps=512,
        seed=0,
        set={"n_steps": 256, "n_epochs": 2},
        connectors=["own_connector.StayCentred(weight=0.5)"],
        eval_episodes=5,
    )
    print(f"mean charge per step: {run.metrics['stay_centred/charge']:.4f}")
