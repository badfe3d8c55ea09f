"""Help pages without Python's notation, such as `<list[str]>`, `[x>=0]` and `{RUN}`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class PlainCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]


class PlainGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_types(parameters: list[Any]) -> None:
    """Hides the types of parameters, for which Typer has no setting.

    This is safe, since a command that shows its help parses nothing afterwards.
    """
    for parameter in parameters:
        shown = parameter.metavar if parameter.param_type_name == "option" else None
        parameter.display_type_rich = lambda ctx, shown=shown: shown
        parameter.min = parameter.max = None
