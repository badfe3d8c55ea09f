"""The classes that SB3 lacks. An export holds a copy of a file, so none may import agentctl."""
