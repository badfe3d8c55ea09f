"""A user's file gives the text that was saved in it."""

from pathlib import Path

import pytest

from agentctl.errors import InputError
from agentctl.system.files import read_text

WESTERN = ["20°C", "é", "± 5 €", "Müller, Díaz\n" * 60]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in WESTERN),
        *(
            (text, encoding)
            for text in ["", "plain", *WESTERN, "done,✓\nfailed,✗\n" * 30, "학습 🚀", "Привет"]
            for encoding in ("utf-8", "utf-8-sig", "utf-16")
        ),
    ],
    ids=lambda value: ascii(value[:9]),
)
def test_text_is_read_as_it_was_saved(text, encoding):
    Path("tag").write_bytes(text.encode(encoding))
    assert read_text(Path("tag")) == text


def test_text_that_is_cut_inside_a_character_is_refused():
    Path("tag").write_bytes("20°C".encode("utf-16")[:-1])
    with pytest.raises(InputError, match="tag is not text"):
        read_text(Path("tag"))
