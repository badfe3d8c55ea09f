"""Which engine a run gets, and the reason that it is given for stock SB3."""

import pytest
from helpers import TOY, quick


@pytest.mark.parametrize(
    ("algo", "flags", "reason"),
    [
        ("trpo", "", "not trpo"),
        ("recurrent_ppo", "--set policy_kwargs.lstm_kwargs=dict(bias=False)", "lstm_kwargs"),
        ("ppo", "--set policy_kwargs.activation_fn=nn.Softshrink", "softshrink in Softshrink"),
        ("dqn", "--set policy_kwargs.optimizer_class=optim.SGD", "optimizer SGD"),
        ("ppo", "--set policy_kwargs.optimizer_kwargs=dict(amsgrad=True)", "Adam with amsgrad"),
        ("ppo", "--set policy_kwargs.optimizer_kwargs=dict(eps=0)", "Adam without eps"),
        ("tqc", "--env-arg acts=vector --set policy_kwargs.n_quantiles=2", "below n_quantiles"),
        ("ppo", "--policy own_networks.Contrary", "your own Contrary.predict"),
        ("ppo", "--set rollout_buffer_class=toy_pieces.OwnBuffer", "buffer OwnBuffer"),
        (
            "dqn",
            "--set policy_kwargs.features_extractor_class=own_networks.Branching",
            "depends on a tensor's values at own_networks.py:25",
        ),
    ],
)
@pytest.mark.slow
def test_what_the_fast_engine_does_not_cover_runs_on_stock_with_the_reason(
    cli, algo, flags, reason
):
    command = [*quick(TOY, algo, steps=32, episodes=0), *flags.split()]
    assert reason in cli.refusal(*command, "--engine", "fast")
    assert reason in cli.run(*command).err
    run = cli.json("runs", "show", "last")
    assert (run["status"], run["engine"]) == ("finished", "stock")
    assert reason in run["provenance"]["engine_reason"]


def test_a_baseline_has_no_fast_engine(cli):
    command = ["eval", "--baseline", "random", "--env", "CartPole-v1", "--engine", "fast"]
    assert "baseline" in cli.refusal(*command)
