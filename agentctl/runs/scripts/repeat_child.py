"""The process of a script's rerun. Its argument is the request that `repeat.py` has written."""

import json
import sys
from pathlib import Path

from agentctl.config.file import find_config
from agentctl.runs.scripts.outer_run import OuterRun
from agentctl.runs.specs import ScriptSpec
from agentctl.store.types import RunFacts


def main(file: Path) -> None:
    request = json.loads(file.read_text())
    store, rules = Path(request["store"]), find_config(Path.cwd()).code
    spec, facts = ScriptSpec(**request["spec"]), RunFacts(**request["facts"])
    OuterRun(store, rules, spec, facts, run_id=request["id"], scratch=file.parent).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
