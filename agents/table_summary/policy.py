"""RLSum's two actors as an action head: one picks a set, and the other an operator for that set."""

from typing import Any

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from torch import nn

from agentctl.agents.table_summary.moves import K, move_count
from agentctl.agents.table_summary.observations import ACTION_FEATURES, EPISODE_FEATURES, Layout

ILLEGAL = -1e4
# Untrained, the likeliest action is the greedy one. Training learns when to depart from it.
FIRST_UTILITY_GAIN = 15.0
MOVE_FEATURES = 16


class TwoActors(nn.Module):
    """The network in the place of SB3's MlpExtractor. Its policy "latent" is the logits."""

    def __init__(self, actions: int, observation_size: int, width: int) -> None:
        super().__init__()
        self.layout = layout = Layout.for_actions(actions)
        self.frames, rest = divmod(observation_size, sum(layout.parts))
        if rest or layout.actions != actions:
            raise ValueError("TwoActorPolicy needs the table env's observations, stacked or not")
        self.latent_dim_pi, self.latent_dim_vf = actions, width
        moves, facts = move_count(layout.columns), len(ACTION_FEATURES)
        seen = self.frames * (layout.slot_features + EPISODE_FEATURES)
        self.slot_net = nn.Sequential(nn.Linear(seen, width), nn.Tanh())
        self.slot_head, self.operator_head = nn.Linear(width, 1), nn.Linear(width, moves)
        self.context = nn.Linear(width, MOVE_FEATURES)
        self.move_net = nn.Linear(facts, MOVE_FEATURES)
        self.move_kinds = nn.Parameter(torch.zeros(moves, MOVE_FEATURES))
        self.move_head = nn.Linear(MOVE_FEATURES, 1)
        self.log_gain = nn.Parameter(torch.tensor(FIRST_UTILITY_GAIN).log())
        overview = layout.slot_features + EPISODE_FEATURES + 2 * facts
        self.critic = nn.Sequential(
            nn.Linear(overview, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        )
        for head in (self.slot_head, self.operator_head, self.move_head):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        """log P(slot) + log P(operator | slot), and last the restart, which has no rival."""
        slots, episode, facts = self._split(features)
        each_slot = torch.cat([slots, episode[:, :, None].expand(-1, -1, K, -1)], dim=3)
        hidden = self.slot_net(each_slot.transpose(1, 2).flatten(2))
        moves = facts[:, :-1].reshape(facts.shape[0], K, -1, len(ACTION_FEATURES))
        is_legal, utilities = moves[..., 0] > 0, moves[..., 1]
        move_features = self.move_net(moves) + self.move_kinds + self.context(hidden)[:, :, None]
        operators = self.operator_head(hidden) + self.move_head(move_features.relu())[..., 0]
        operators = (operators + self.log_gain.exp() * utilities).masked_fill(~is_legal, ILLEGAL)
        # A slot is worth what its operators are, and what its own actor adds.
        slot_logits = operators.logsumexp(2) + self.slot_head(hidden)[..., 0]
        logits = slot_logits.log_softmax(1)[..., None] + operators.log_softmax(2)
        return torch.cat([logits.flatten(1), (1 - facts[:, -1:, 0]) * ILLEGAL], dim=1)

    def forward_critic(self, features: torch.Tensor) -> torch.Tensor:
        slots, episode, facts = self._split(features)
        present, legal = slots[:, -1, :, :1].sum(1), facts[..., :1].sum(1)
        overview = [
            slots[:, -1].sum(1) / present.clamp(min=1),
            episode[:, -1],
            facts.sum(1) / legal.clamp(min=1),
            facts.amax(1),
        ]
        latent: torch.Tensor = self.critic(torch.cat(overview, dim=1))
        return latent

    def _split(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Slots and episode for every frame, and a row per action for the newest."""
        frames = features.reshape(features.shape[0], self.frames, -1)
        slots, episode, facts = torch.split(frames, self.layout.parts, dim=2)
        newest = facts[:, -1].reshape(features.shape[0], len(ACTION_FEATURES), -1).transpose(1, 2)
        return slots.reshape(features.shape[0], self.frames, K, -1), episode, newest


class TwoActorPolicy(MaskableActorCriticPolicy):
    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        lr_schedule: Any,
        width: int = 64,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self._sizes = int(action_space.n), observation_space.shape[0], width
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )

    def _build(self, lr_schedule: Any) -> None:
        self.mlp_extractor = TwoActors(*self._sizes)  # type: ignore[assignment]
        self.action_net = nn.Identity()
        self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, 1)
        settings = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **settings)
