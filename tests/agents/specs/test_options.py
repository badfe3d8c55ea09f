"""What follows from a field of a spec, with nothing else declared."""

import inspect
from dataclasses import MISSING, dataclass, replace
from typing import Annotated

import pytest
import typer

from agentctl import api
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.kinds import KINDS, parse_spec
from agentctl.agents.specs import parsers
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.options import Option, from_settings, options_of, settings_of
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe
from agentctl.agents.specs.stored import plain_value
from agentctl.agents.specs.training import TrainSpec
from agentctl.cli.main import build_app
from agentctl.runs.facts import setting_identifier


@dataclass(frozen=True, kw_only=True)
class Taught(TrainSpec):
    teachers: Annotated[
        tuple[str, ...], Option(parsers.texts, "CALL", "A teacher.", is_repeatable=True)
    ] = ()
    log_every: Annotated[int, Option(parsers.count(0), "N", "Steps.", is_setting=False)] = 0


def spec_with(kind=Taught, **settings):
    counts = "steps seed eval_every eval_episodes eval_max_steps eval_n_envs checkpoint_every"
    return from_settings(
        kind,
        dict.fromkeys(counts.split(), 1) | settings,
        environment=EnvRecipe("CartPole-v1"),
        time_limit=500,
        agent=AgentRecipe("ppo", "MlpPolicy", 1, {"policy_kwargs": {}}),
    )


@pytest.mark.parametrize(
    ("kind", "path", "function"),
    [(TrainSpec, ["train", "sb3"], api.train), (EvalSpec, ["eval"], api.evaluate)],
)
def test_every_option_is_a_flag_and_an_argument_of_the_api(kind, path, function):
    command = typer.main.get_command(build_app())
    for name in path:
        command = command.commands[name]
    flags = {flag: parameter.help for parameter in command.params for flag in parameter.opts}
    assert len(options_of(kind)) >= 9
    for key, option in options_of(kind).items():
        assert flags[option.flag.partition("/")[0]].startswith(option.help)
        assert key in inspect.signature(function).parameters


def test_a_new_option_is_read_stored_and_inherited():
    spec = spec_with(teachers=["a.B"])
    assert options_of(Taught)["log_every"].flag == "--log-every"
    assert spec.to_json()["teachers"] == settings_of(spec)["teachers"] == ["a.B"]
    assert Taught.from_json(spec.to_json()) == spec
    assert spec_with().to_json() == spec_with(TrainSpec).to_json()


def test_a_new_option_makes_another_setting_unless_it_says_otherwise():
    specs = spec_with(TrainSpec), spec_with(), spec_with(log_every=5), spec_with(teachers=["a.B"])
    *same, other = (setting_identifier(spec, None) for spec in specs)
    assert len(set(same)) == 1
    assert other not in same


def test_a_new_field_that_names_code_needs_trust():
    assert unlisted_names(replace(spec_with(teachers=["random"]), device="cuda:0")) == []
    assert unlisted_names(spec_with(teachers=["os.system"])) == ["teachers='os.system'"]


def test_a_stored_spec_without_a_kind_is_for_sb3_and_an_unknown_kind_is_newer():
    stored = spec_with(TrainSpec).to_json()
    assert "kind" not in stored
    assert type(parse_spec("learn", stored)) is TrainSpec
    with pytest.raises(SpecError, match=r"newer agentctl.*kind 'distil'"):
        parse_spec("learn", stored | {"kind": "distil"})
    assert parse_spec("learn", stored | {"kind": "distil"}, strict=False).steps == 1


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.spec.__name__)
def test_every_parser_takes_its_own_default(kind):
    """`--from` and a search read a spec's settings again, those left at their defaults too."""
    options = options_of(kind.spec).values()
    with_default = [option for option in options if option.default not in (MISSING, None)]
    assert with_default
    for option in with_default:
        assert plain_value(option.parse(option.default)) == option.default, option.key
