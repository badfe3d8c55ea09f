"""What a file's hash and its list of imports do and do not depend on."""

import pytest

from agentctl.agents.user_code.syntax import fingerprint, imported_names

SOURCE = """\
import math

BONUS = 10


class Maze:
    def reward(self, distance, *, scale=0.5):
        return f"{BONUS - math.sqrt(distance) * scale:.{2}f} é"
"""


def of(text, encoding="utf-8"):
    return fingerprint("maze.py", text.encode(encoding))


def test_the_hash_is_a_stored_format():
    assert of(SOURCE) == "7420d69bd683065189dca7a087b167353c39b8881bb9b03df977a724aa0fab53"


@pytest.mark.parametrize(
    "same",
    [
        f'"""A maze."""\n# Really.\n{SOURCE}',
        SOURCE.replace("\n", "\r\n"),
        "\ufeff" + SOURCE,
        SOURCE.replace("    ", "\t").replace("10", "(0xA)").replace('"', "'"),
        SOURCE.replace("class Maze:\n", 'class Maze:\n    """Walls."""\n'),
        SOURCE + "if __name__ == '__main__':\n    import plots\n",
        SOURCE + "if TYPE_CHECKING:\n    import hints\n",
    ],
)
def test_what_does_not_run_makes_no_difference(same):
    assert of(same) == of(SOURCE)
    assert imported_names("maze.py", same.encode()) == ("math",)


def test_a_declared_encoding_makes_no_difference():
    assert of(f"# coding: latin-1\n{SOURCE}", "latin-1") == of(SOURCE)


def test_every_change_of_behaviour_makes_one():
    edits = [
        ("10", "100"),
        ("10", "10.0"),
        ("10", "'10'"),
        ("10", "None"),
        (" - ", " + "),
        ("*, ", ""),
        ("é", "e"),
    ]
    edits += [("=0.5", ""), ("    def", "    @staticmethod\n    def"), ("math\n", "math as m\n")]
    texts = [SOURCE, *(SOURCE.replace(*edit) for edit in edits)]
    texts += [
        "if a:\n    b()\n    c()",
        "if a:\n    b()\nc()",
        "{**a, b: c}",
        "{b: a, **c}",
        "x[a:]",
        "x[:a]",
    ]
    assert len(set(map(of, texts))) == len(texts)


def test_other_files_count_by_their_bytes_less_the_line_endings_of_text():
    assert fingerprint("a.xml", b"<a>\r\n") == fingerprint("a.xml", b"<a>\n")
    assert fingerprint("a.stl", b"\0\r\n") != fingerprint("a.stl", b"\0\n")
    assert of("def (") != of("def ((")


def test_relative_and_lazy_imports_are_found():
    source = b"from . import a\nfrom ..b import c\ndef f():\n    import d.e\n"
    assert set(imported_names("p/q/m.py", source)) == {"p.q", "p.q.a", "p.b", "p.b.c", "d.e"}
    assert imported_names("p/__init__.py", b"from .a import b") == ("p.a", "p.a.b")
