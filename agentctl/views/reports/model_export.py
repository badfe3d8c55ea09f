"""What the export of a model has written."""

from dataclasses import asdict

from agentctl.exchange.model_exports import ModelExport
from agentctl.views import formats
from agentctl.views.documents import print_json
from agentctl.views.reports.transfers import print_notes, wrote
from agentctl.views.terminal import visible


def print_model_export(export: ModelExport, as_json: bool) -> None:
    run, saved, written = export.model.run, export.model.checkpoint, export.written
    print_notes(written.notes)
    if as_json:
        common = {"exported": [run.id], "path": export.path, "code": []}
        print_json(common | {"checkpoint": saved.name, "step": saved.step} | asdict(written))
        return
    lines = [wrote(f"{run.short_id}@{saved.name}", export.path)]
    width = max(map(len, [*written.inputs, *written.outputs]), default=0)
    for side, tensors in (("in", written.inputs), ("out", written.outputs)):
        lines += [f"  {side:<3}  {name:<{width}}  {kind}" for name, kind in tensors.items()]
    if written.checked_steps:
        steps = formats.counted(written.checked_steps, "step")
        lines.append(f"In onnxruntime, it acted as the policy does on {steps} of the env.")
    for line in lines:
        print(visible(line))
