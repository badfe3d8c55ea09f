"""The jobs whose envs are in env runners."""
