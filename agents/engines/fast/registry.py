"""The table of the fast algorithms. A new one is a file in learners/, and an entry here."""

from agentctl.agents.engines.fast.learners.a2c import A2c
from agentctl.agents.engines.fast.learners.base import Algorithm
from agentctl.agents.engines.fast.learners.crossq import CrossQ
from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.ppo import MaskablePpo, Ppo
from agentctl.agents.engines.fast.learners.qrdqn import QrDqn
from agentctl.agents.engines.fast.learners.recurrent_ppo import RecurrentPpo
from agentctl.agents.engines.fast.learners.sac import Sac
from agentctl.agents.engines.fast.learners.td3 import Td3
from agentctl.agents.engines.fast.learners.tqc import Tqc

_CLASSES: tuple[type[Algorithm], ...] = (
    *(Ppo, A2c, Dqn, Sac, Td3),
    *(MaskablePpo, RecurrentPpo, Tqc, QrDqn, CrossQ),
)
FAST_ALGORITHMS = {algo: engine for engine in _CLASSES for algo in engine.ALGOS}
