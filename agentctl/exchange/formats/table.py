"""The table of formats. A new format is a module in this folder, and a row here.

Every command reads this table for its help, so the modules are named as text, and imported when
they are needed. `Reader` in `exchange/interface.py` and `Writer` in `exchange/exports.py` say what
they offer.
"""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A format that runs are imported from, exported to, or both."""

    # What `export --format` takes, and what an imported run's `source` has as its `format`.
    name: str
    # The tool that it belongs to, as people write it.
    title: str
    # The modules in this folder. One module can be both.
    reader: str | None = None
    writer: str | None = None
    # What a user gives to `import`, in the words of its help.
    paths: tuple[str, ...] = ()
    # What the reader takes, to complete "FILE is not ..." and "FOLDER holds no ...".
    as_file: tuple[str, ...] = ()
    in_folder: tuple[str, ...] = ()
    # Whether its writer takes the user's own source files along.
    holds_code: bool = False
    # Whether it holds plain SB3 models, which need `import --env` and the like.
    takes_settings: bool = False
    # Whether its files also occur inside those of other formats, which then have the say.
    is_last_resort: bool = False
    # Whether its writer takes one trained model, as a `ModelWriter`, and not the runs' data.
    holds_model: bool = False
    # Whether its writer takes the checkpoints of the runs along.
    holds_weights: bool = False
    # What its writer makes, and the ends of the names that say so.
    writes: str = "a folder"
    suffixes: tuple[str, ...] = ()
    # Whether such a name is enough, where `export` is given no `--format`.
    is_implied: bool = False


FORMATS = (
    Format(
        "bundle",
        "agentctl",
        reader="bundle",
        writer="bundle",
        paths=("a bundle",),
        as_file=("a bundle",),
        holds_code=True,
        holds_weights=True,
        writes="a .zip",
        suffixes=(".zip",),
        is_implied=True,
    ),
    Format(
        "agentos",
        "AgentOS",
        reader="agentos",
        writer="agentos",
        paths=("AgentOS records",),
        as_file=("AgentOS records (each with `identifier` and `body`)",),
        writes="a .yaml or a .json",
        suffixes=(".yaml", ".yml", ".json"),
    ),
    Format(
        "mlflow",
        "MLflow",
        reader="mlflow_import",
        writer="mlflow_export",
        paths=("mlflow.db", "mlruns"),
        as_file=("an MLflow database",),
        in_folder=("MLflow database", "mlruns folder"),
        holds_weights=True,
        writes="a .db or a folder",
        suffixes=(".db", ".sqlite", ".sqlite3"),
    ),
    Format(
        "rl_zoo",
        "RL Zoo",
        reader="rl_zoo",
        paths=("RL Zoo logs",),
        in_folder=("RL Zoo logs",),
        takes_settings=True,
    ),
    Format(
        "hugging_face",
        "Hugging Face",
        reader="hugging_face",
        paths=("a Hugging Face repository",),
        in_folder=("Hugging Face repository",),
        takes_settings=True,
    ),
    Format(
        "sb3",
        "SB3",
        reader="sb3_import",
        writer="sb3_export",
        paths=("SB3's models and logs",),
        as_file=("an SB3 model", "a monitor.csv", "a progress.csv", "a TensorBoard event file"),
        in_folder=("SB3 models or logs",),
        takes_settings=True,
        is_last_resort=True,
        holds_model=True,
    ),
    Format("tensorboard", "TensorBoard", writer="tensorboard"),
    Format(
        "onnx",
        "ONNX",
        writer="onnx_export",
        holds_model=True,
        writes="an .onnx",
        suffixes=(".onnx",),
        is_implied=True,
    ),
)
READABLE = tuple(row for row in FORMATS if row.reader)
WRITABLE = {row.name: row for row in FORMATS if row.writer}


def one_of(words: Iterable[str]) -> str:
    """The words as "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last
