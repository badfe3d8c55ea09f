"""The commands, a file per family. They parse, and leave the work to the modules beside them.

Each imports what it needs as it runs, so `--help` never waits for SQLModel, nor a list for torch.
"""
