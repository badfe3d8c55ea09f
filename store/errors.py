"""What the store raises."""


class StoreError(Exception):
    """The store cannot do what was asked. The message names the cause and the fix."""


class StoreBusyError(StoreError):
    """Another process held the write lock for longer than we would wait."""
