"""Lets `python -m agentctl` stand in for the `agentctl` command."""

from agentctl.cli.main import run

if __name__ == "__main__":
    run()
