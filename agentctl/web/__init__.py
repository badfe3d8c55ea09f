"""The store over HTTP: an API, and pages that load nothing from another host."""

from agentctl.agents.errors import missing_extra
from agentctl.system.extras import is_installed

if not is_installed("serve"):
    raise missing_extra("serve", "serve")
