"""Finds the lines of a source file that seem to hold a secret, with detect-secrets.

It calls the detectors' `analyze_string`, which only matches text. Their other entry points would
try a key out on its provider's server.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from agentctl.secrets.names import is_secret
from agentctl.secrets.withholding import Withholder

# On a line, detect-secrets' own way to say that it holds no secret.
ALLOWED = "pragma: allowlist secret"
# Longer lines are data, on which some of the patterns take very long.
MAX_LINE_LENGTH = 2000
# These match checksums, addresses and words such as `secret_word`, all common in envs.
_TOO_EAGER = ("HexHighEntropyString", "IPPublicDetector", "KeywordDetector", "ArtifactoryDetector")
# As in YAML or a shell's file. Without a digit, it would be a type or a variable of Python's.
_UNQUOTED = re.compile(r"\s*(?:export )?([\w-]+)(?:=|: )((?=\S*\d)[\w/+=-]{8,})\s*")


def flagged_lines(content: bytes) -> list[int]:
    """The numbers of the lines that seem to hold a secret. A file that is not text has none."""
    if b"\0" in content:
        return []
    lines = content.decode(errors="replace").split("\n")
    return [number for number, line in enumerate(lines, 1) if is_flagged(line)]


def is_flagged(line: str) -> bool:
    # Nothing is written in fewer letters, and this spares a table of numbers the detectors.
    if ALLOWED in line or sum(map(str.isalpha, line)) < 6:
        return False
    line = line[:MAX_LINE_LENGTH]
    if (unquoted := _UNQUOTED.fullmatch(line)) and is_secret(*unquoted.groups()):
        return True
    found = (text for find in _detectors() for text in find(line))
    # Braces are where an f-string puts in a secret from elsewhere.
    return Withholder().message(line) != line or any("{" not in text for text in found)


@cache
def _detectors() -> list[Callable[[str], Iterable[str]]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.filters.heuristic import is_sequential_string
    from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString

    entropy = Base64HighEntropyString()

    def random_strings(line: str) -> Iterable[str]:
        return (
            text
            for text in entropy.analyze_string(line)
            if entropy.calculate_shannon_entropy(text) > entropy.entropy_limit
            if not (text.isalpha() or is_sequential_string(text))
        )

    kinds: Iterable[Any] = get_mapping_from_secret_type_to_class().values()
    left_out = (*_TOO_EAGER, type(entropy).__name__)
    by_pattern = [kind().analyze_string for kind in kinds if kind.__name__ not in left_out]
    return [*by_pattern, random_strings]
