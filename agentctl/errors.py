"""What the application raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentctl.agents.errors import SpecError
from agentctl.store.errors import StoreError


class InputError(Exception):
    """A mistake of the user's. The message names the cause and the fix."""


class UnknownRunError(InputError):
    """No run goes by the name that was given."""


class OutOfTimeError(InputError):
    """`--max-time` ran out before any run could begin."""


class RecordingError(Exception):
    """A run had begun, and the store then stopped taking its data."""


# Whichever of the three parts noticed it, nothing has been recorded.
BAD_INPUT = (InputError, SpecError, StoreError)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turns any refusal into InputError, so that users of the API have one class to catch."""
    try:
        yield
    except (SpecError, StoreError) as error:
        raise InputError(str(error)) from error
