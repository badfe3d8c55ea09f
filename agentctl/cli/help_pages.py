"""Help pages: short, with examples, and without Python's notation, such as `<list[str]>`.

The lines of a command's docstring that begin with `agentctl` are its examples.
"""

from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperGroup

HELP_ALL = "--help-all"
# A command with more parameters than this describes only its common ones, and names the rest.
MAX_PARAMETERS = 25
COMMON = (
    *("--grid", "--trials", "--space", "--metric", "--algo", "--steps", "--set", "--from"),
    *("--checkpoint", "--episodes", "--baseline", "--seed", "--seeds", "--env", "--env-arg"),
    *("--n-envs", "--video", "--name", "--dry-run", "--json"),
)
OTHER = "Other"


class PlainCommand(TyperCommand):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        lines = (self.help or "").splitlines()
        self.examples = [line for line in lines if line.startswith("agentctl ")]
        self.help = "\n".join(line for line in lines if line not in self.examples).strip()
        self._rare: list[Any] = []
        if len(self.params) > MAX_PARAMETERS:
            self._put_common_options_first()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if HELP_ALL in (args if self.allow_interspersed_args else args[:1]):
            ctx.meta[HELP_ALL], args = True, ["--help"]
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        only_named = [] if ctx.meta.get(HELP_ALL) else self._rare
        for option in self._rare:
            option.hidden = option in only_named
        super().format_help(ctx, formatter)
        _print_ending(only_named, self.examples)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

    def _put_common_options_first(self) -> None:
        parameters: list[Any] = self.params
        arguments = [one for one in parameters if one.param_type_name == "argument"]
        options = {one.opts[0]: one for one in parameters if one not in arguments}
        common = [options.pop(flag) for flag in COMMON if flag in options]
        for option in common:
            option.rich_help_panel = None
        self._rare = sorted(options.values(), key=lambda option: not option.rich_help_panel)
        for option in self._rare:
            option.rich_help_panel = option.rich_help_panel or OTHER
        self.params = [*arguments, *common, *self._rare]


class ScriptCommand(PlainCommand):
    """A command whose options end at its first argument. The rest is someone else's."""

    allow_interspersed_args = False


class PlainGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _print_ending(rare: list[Any], examples: list[str]) -> None:
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    from agentctl.views.terminal import stdout

    console = stdout()
    if rare:
        flags = Table.grid(padding=(0, 2))
        flags.add_column(max_width=14)
        for heading, options in groupby(rare, key=lambda option: option.rich_help_panel):
            flags.add_row(heading, Text(" ".join(option.opts[0] for option in options), "cyan"))
        console.print(f"\n More options, which {HELP_ALL} describes:", style="bold")
        console.print(Padding(flags, (0, 0, 0, 3), expand=False))
    console.print("\n Example:" if len(examples) == 1 else "\n Examples:", style="bold")
    for example in examples:
        # Unwrapped, so that it can be copied.
        console.print(Text(f"   {example}"), soft_wrap=True)


def _hide_types(parameters: list[Any]) -> None:
    """Hides the types of parameters, for which Typer has no setting.

    This is safe, since a command that shows its help parses nothing afterwards.
    """
    for parameter in parameters:
        shown = parameter.metavar if parameter.param_type_name == "option" else None
        parameter.display_type_rich = lambda ctx, shown=shown: shown
        parameter.min = parameter.max = None
