"""Gives an export the file of each class that SB3 lacks, and makes its zip name that file."""

import base64
import io
import json
import zipfile
from importlib import resources
from typing import Any

from agentctl.agents.specs.algorithms import STANDALONE

_DATA = "data"


def exported_path(kind: Any) -> str | None:
    """Returns the `module.Class` of a standalone class beside an exported zip, or else None."""
    package, _, module = kind.__module__.rpartition(".")
    return f"{module}.{kind.__name__}" if package == STANDALONE else None


def source_files(*kinds: Any) -> dict[str, bytes]:
    """Returns the files of those of the classes that are standalone, by name."""
    names = {f"{path.partition('.')[0]}.py" for path in map(exported_path, kinds) if path}
    return {name: resources.files(STANDALONE).joinpath(name).read_bytes() for name in names}


def naming_policy(content: bytes, path: str) -> bytes:
    """Returns SB3's zip with `module.Class` as the class of its policy."""
    module, _, name = path.rpartition(".")
    # A class is pickled by its name: the opcode GLOBAL with two lines, and STOP.
    pickled = base64.b64encode(f"c{module}\n{name}\n.".encode()).decode()
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        data = json.loads(source.read(_DATA))
        data["policy_class"] = {":type:": data["policy_class"][":type:"], ":serialized:": pickled}
        for entry in source.infolist():
            is_data = entry.filename == _DATA
            target.writestr(entry, json.dumps(data, indent=4) if is_data else source.read(entry))
    return stream.getvalue()
