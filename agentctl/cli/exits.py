"""The exit statuses of a command whose work was cut short."""

import typer

# EX_TEMPFAIL of sysexits.h: try again later.
OUT_OF_TIME = 75


def exit_if_stopped(signal_number: int | None, *, is_out_of_time: bool) -> None:
    from agentctl.views.terminal import say

    if signal_number:
        raise typer.Exit(128 + signal_number)
    if is_out_of_time:
        say("Stopped by --max-time, with work left.")
        raise typer.Exit(OUT_OF_TIME)
