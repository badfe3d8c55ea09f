"""How an SB3 actor-critic policy is wired, from observations to logits and values."""

from typing import Any

import numpy as np
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.networks.extractors import Extractor, Features, only_flattens
from agentctl.agents.engines.fast.networks.lstm import Lstm, LstmPass, Sequences
from agentctl.agents.engines.fast.networks.network import (
    Inputs,
    Network,
    Pass,
    build_networks,
    layers_of,
)


class JointPass:
    """One batch's way through the actor and the critic, and through what comes before them."""

    def __init__(
        self, features: Features, memories: list[LstmPass | None], actor: Pass, critic: Pass
    ) -> None:
        self._features, self._memories, self.actor, self.critic = features, memories, actor, critic
        self.has_effects = features.has_effects or actor.has_effects or critic.has_effects

    def backward(self, actor_grads: np.ndarray, value_grads: np.ndarray) -> None:
        """Sets all weights' gradients, from the loss's at the outputs of the two."""
        found: list[Any] = [self.actor.backward(actor_grads), self.critic.backward(value_grads)]
        for index, memory in enumerate(self._memories):
            if memory:
                found[index] = memory.backward(found[index])
        self._features.backward(*found)


class PolicyNetworks:
    """A policy's networks on kernels. Their inputs are rows of an observation and then a memory.

    A memory has the state of the actor's LSTM, and then that of the critic's, for those it has.
    """

    def __init__(self, policy: Any, *, only_acts: bool = False) -> None:
        names = ["lstm_actor", "lstm_critic"][: 2 - only_acts]
        lstms = [getattr(policy, name) for name in names if getattr(policy, name, None)]
        self._shares_memory = getattr(policy, "shared_lstm", False)
        middle, networks = (
            policy.mlp_extractor,
            [layers_of(policy.action_net), layers_of(policy.value_net)],
        )
        extractors = [policy.pi_features_extractor, policy.vf_features_extractor]
        if policy.share_features_extractor:
            extractors = [policy.features_extractor] * 2
        ends: list[Any] = [lambda x: x] * 2
        own_middle: list[nn.Module] = []
        if type(middle) is MlpExtractor:
            between = [] if getattr(policy, "critic", None) is None else [policy.critic]
            networks[0][:0] = layers_of(middle.policy_net)
            networks[1][:0] = [*between, *layers_of(middle.value_net)]
        elif lstms:
            raise Unsupported("a recurrent policy with an mlp_extractor of its own")
        else:
            ends, own_middle = [middle.forward_actor, middle.forward_critic], [middle]
        self.log_stds = [policy.log_std] if hasattr(policy, "log_std") else []
        modules = [*extractors[: 2 - only_acts], *own_middle, *lstms]
        self.parameters, *heads = build_networks(
            *networks[: 2 - only_acts], tensors=self.log_stds, modules=modules
        )
        self._heads: list[Network] = heads
        self._lstms = [Lstm(module, self.parameters) for module in lstms]
        self.memory_width = sum(lstm.width for lstm in self._lstms)

        def one(side: int) -> Extractor:
            extract, end = extractors[side], ends[side]
            return Extractor(
                policy, self.parameters, [extract, *own_middle], lambda x: end(extract(x))
            )

        def joint(observations: Any) -> Any:
            if policy.share_features_extractor:
                features = extractors[0](observations)
                return middle(features) if own_middle else features
            features = [extract(observations) for extract in extractors]
            return tuple(end(each) for end, each in zip(ends, features, strict=True))

        is_flat = only_flattens(extractors[0], policy.observation_space)
        self.shares_extractor = policy.share_features_extractor and not is_flat
        self._alone = [one(side) for side in range(len(heads))]
        if not only_acts:
            self._joint = Extractor(policy, self.parameters, [*extractors, *own_middle], joint)

    def both(
        self,
        inputs: np.ndarray,
        sequences: Sequences,
        next_memory: np.ndarray | None = None,
        *,
        is_training: bool = False,
    ) -> JointPass:
        features = self._joint.forward(inputs, is_training=is_training)
        given = [features.first, features.second]
        memories = [
            self._remember(side, given[side], inputs, sequences, next_memory) for side in (0, 1)
        ]
        given = [
            memory.outputs if memory else own for memory, own in zip(memories, given, strict=True)
        ]
        if self._shares_memory:
            given[1] = given[0]._replace(learns=False)
        actor, critic = (
            head.forward(own, is_training=is_training)
            for head, own in zip(self._heads, given, strict=True)
        )
        both = JointPass(features, memories, actor, critic)
        if self._lstms and both.has_effects:
            # SB3 pads its sequences, and such layers see the padding.
            raise Unsupported("dropout or batch normalisation in a recurrent policy")
        return both

    def actor(self, inputs: np.ndarray, next_memory: np.ndarray | None = None) -> Pass:
        return self._one(0, 0, inputs, next_memory)

    def critic(self, inputs: np.ndarray) -> Pass:
        return self._one(1, 0 if self._shares_memory else 1, inputs, None)

    def _one(
        self, side: int, lstm: int, inputs: np.ndarray, next_memory: np.ndarray | None
    ) -> Pass:
        given = self._alone[side].forward(inputs).first
        memory = self._remember(lstm, given, inputs, Sequences(len(inputs)), next_memory)
        return self._heads[side].forward(memory.outputs if memory else given)

    def _remember(
        self,
        index: int,
        features: Inputs,
        inputs: np.ndarray,
        sequences: Sequences,
        next_memory: np.ndarray | None,
    ) -> LstmPass | None:
        if index >= len(self._lstms):
            return None
        lstm = self._lstms[index]
        own = slice(index * lstm.width, (index + 1) * lstm.width)
        states = inputs[:, -self.memory_width :][:, own]
        return LstmPass(
            lstm, features, sequences, states, None if next_memory is None else next_memory[:, own]
        )
