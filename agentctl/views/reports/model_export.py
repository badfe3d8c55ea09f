"""What the export of a model has written."""

from dataclasses import asdict
from pathlib import Path

from agentctl.exchange.model_exports import ModelExport
from agentctl.views import formats
from agentctl.views.documents import print_json
from agentctl.views.terminal import say, visible


def print_model_export(export: ModelExport, as_json: bool) -> None:
    run, saved, written = export.model.run, export.model.checkpoint, export.written
    for note in written.notes:
        say(note, "note", "yellow")
    if as_json:
        common = {"exported": [run.id], "path": export.path, "code": []}
        print_json(common | {"checkpoint": saved.name, "step": saved.step} | asdict(written))
        return
    place = Path(export.path)
    size = f" ({formats.size(place.stat().st_size)})" if place.is_file() else ""
    lines = [f"Wrote {run.short_id}@{saved.name} to {export.path}{size}."]
    width = max(map(len, [*written.inputs, *written.outputs]), default=0)
    for side, tensors in (("in", written.inputs), ("out", written.outputs)):
        lines += [f"  {side:<3}  {name:<{width}}  {kind}" for name, kind in tensors.items()]
    if written.checked_steps:
        steps = formats.counted(written.checked_steps, "step")
        lines.append(f"In onnxruntime, it acted as the policy does on {steps} of the env.")
    for line in lines:
        print(visible(line))
