"""Writes the table in docs/combinations.md from the source. A test fails while the two differ."""

import re
from collections import defaultdict
from pathlib import Path

from agentctl.agents.specs.combinations import CONFLICTS

PAGE = Path(__file__).parents[1] / "combinations.md"
HEADER = "| This | Does not go with | Because |\n|---|---|---|\n"


def as_code(text):
    return re.sub(
        r"(eval )?--[\w-]+( (stock|rollout|prioritized|normalize|\w+_\w+))?|train_freq",
        r"`\g<0>`",
        text,
    )


def table():
    partners = defaultdict(list)
    for (first, second), reason in CONFLICTS.items():
        partners[reason].append((first.name, second.name))
    lines = []
    for reason, pairs in partners.items():
        firsts, seconds = ("<br>".join(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
        lines.append(as_code(f"| {firsts} | {seconds} | {reason[0].upper()}{reason[1:]}. |\n"))
    return HEADER + "".join(lines)


def page():
    return re.sub(r"(^\|.*\n)+", table(), PAGE.read_text(), count=1, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page())
