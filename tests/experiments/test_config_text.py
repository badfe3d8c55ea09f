"""A search's winner as a table for agentctl.toml has to ask for the same setting again."""

from pathlib import Path

import pytest
from game_envs import NIM
from helpers import TOY

from agentctl.experiments.config_text import config_text
from agentctl.runs.facts import setting_identifier
from agentctl.runs.plans.trainings import Request
from agentctl.runs.workspace import open_workspace


def spec_for(env, **flags):
    with open_workspace() as workspace:
        return Request(env, flags).plan(workspace).spec


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        (TOY, {"algo": "dqn", "replay": "prioritized(alpha=0.5)"}),
        (TOY, {"callbacks": ["toy_callbacks.Peeking"], "engine": "stock"}),
        (TOY, {"stop_at": "mean_reward>=5", "env_args": {"fail_at": 999}}),
        (TOY, {"env_runners": 1, "overlap": True, "connectors": ["normalize"]}),
        (NIM, {"algo": "maskable_ppo", "opponents": ["none"], "past_opponents": 0.25}),
    ],
)
def test_every_option_that_makes_a_setting_is_in_the_table(env, flags):
    asked = spec_for(env, **flags)
    algo = {"algo": asked.agent.algo}
    assert setting_identifier(spec_for(env, **algo), None) != setting_identifier(asked, None)
    Path("agentctl.toml").write_text(config_text(asked))
    assert setting_identifier(spec_for(env, **algo), None) == setting_identifier(asked, None)
