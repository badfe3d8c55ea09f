"""How each setting is drawn, in files and on pages alike."""

from typing import NamedTuple

# The palette of Okabe and Ito, for the colour-blind. It lacks their yellow, which is too faint on
# white, and has grey for their black, which a dark page would hide.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#777777")
DASHES = ("solid", "dash", "dot", "dashdot")


class Style(NamedTuple):
    colour: str
    dash: str


def style_of(place: int) -> Style:
    """Once the colours are used up, they come again with another dash."""
    turn, index = divmod(place, len(COLOURS))
    return Style(COLOURS[index], DASHES[turn % len(DASHES)])
