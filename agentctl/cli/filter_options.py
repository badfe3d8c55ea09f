"""The options that pick runs, which `runs list` and `runs rm` share."""

from typing import Annotated

from agentctl.cli.options import Text, Texts, option, run_option

FILTERS = "Filters"
Env = Annotated[Text, option("--env", "ENV", "Only runs on this env.", FILTERS)]
Algo = Annotated[Text, option("--algo", "NAME", "Only this algorithm.", FILTERS)]
RunType = Annotated[Text, option("--type", "TYPE", "learn, evaluate or group.", FILTERS)]
Status = Annotated[
    Text, option("--status", "STATUS", "running, finished, failed, interrupted, lost.", FILTERS)
]
Tags = Annotated[Texts, option("--tag", "K=V", "Only with this tag. Repeatable.", FILTERS)]
Where = Annotated[Texts, option("--where", "TEST", "As 'mean_reward>400'. Repeatable.", FILTERS)]
Outer = Annotated[
    Text, run_option("--outer", "Only runs inside this group, to any depth.", FILTERS)
]
