"""Finds the secrets in a spec, a command line or a message, and puts placeholders in their place.

Withholding what has been withheld changes nothing.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

from agentctl.secrets.names import HINTS, is_secret, suspicion
from agentctl.secrets.placeholders import PLACEHOLDER, PREFIX, Withheld, placeholder, restored

Path = tuple[str, ...]

# A shorter value could be any word of a message.
MIN_RECOGNISED_LENGTH = 4
# The keys of a spec beneath which the user's own names begin.
_TABLES = ("agent", "args", "env_args", "space", "variation")
_OF_OTHER_ENVS = {"eval_env_args": ("eval",), "test_env_args": ("test",)}
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
# As in `name=`, `'name': `, `name: str = ` and `{name: `.
_NAMED = re.compile(
    r"""(?<![\w.-])([\w.-]+)(?:=|['"]: ?|['"]\] = |(?:: \w+)? = )|[{,] ?(\w+): ?+(?!\w+ = )"""
)
_TOKEN = re.compile(rf"({_QUOTED})(:)?|[\[\](){{}}\n]")
_BARE = re.compile(r"""[^\s,;&(){}\[\]'"\\]++(?!\()""")
_CONSTANTS = ("none", "null", "true", "false")
_UNNAMED = {
    "password": re.compile(r"://[^\s/:@]*:([^\s/{}'\"]+)@"),
    # In the place of a user's name, as Git's hosts take it.
    "token": re.compile(r"https?://((?=\w*\d)\w{16,})@"),
    "bearer": re.compile(r"\bBearer ([\w.~+/=-]{6,})"),
}
# What source code completes with a secret from elsewhere.
_TEMPLATE = re.compile(r"(\w+ )?(\{[^}]*\}|%s)?")
_CALLED = re.compile(r"(?<!\w)(?!fn\()(\w+)\(")
_IN_CALL = re.compile(r"((\(|, )\w+=|': )$")


def may_hold_secrets(value: object) -> bool:
    """A quick look, which spares most runs the search."""
    text = repr(value).lower()
    return any(hint in text for hint in (*HINTS, "://", "bearer"))


def withheld(document: Any) -> Any:
    """A JSON document, such as a spec, with a `Withheld` for each value that holds a secret."""
    return Withholder().document(document) if may_hold_secrets(document) else document


def anonymous(text: str) -> str:
    """Text without the names in its placeholders, which depend on where the search began."""
    return PLACEHOLDER.sub("$SECRET", text)


class Withholder:
    """Withholds the parts of one run. It knows a secret of one part again in those that follow."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        """The secrets among `variables` are known from the start."""
        # Whether it is in the validation and test envs of a spec.
        self._is_beside = False
        # The placeholder of each secret so far.
        self.found = {
            value: f"${name}"
            for name, value in (variables or {}).items()
            if is_secret(name, value) or name.startswith(PREFIX)
        }

    def document(self, value: Any, path: Path = (), name: str = "") -> Any:
        """`name` is the key that decides whether the value is a secret."""
        if isinstance(value, Mapping):
            return {key: self._entry(str(key), item, path, name) for key, item in value.items()}
        if isinstance(value, list):
            return [
                self.document(item, (*path, str(number)), name)
                for number, item in enumerate(value, 1)
            ]
        if isinstance(value, str) and PLACEHOLDER.fullmatch(value):
            return value
        if is_secret(name, value):
            return Withheld.of(value, self._hide(str(value), path))
        if not (isinstance(value, str) and may_hold_secrets(value)):
            return value
        text = self._in_text(value, path, has_bare_values=True)
        return value if text == value else Withheld.of(restored(value), text)

    def message(self, text: str) -> str:
        """A traceback or a note. There, a value without quotes is the name of a variable."""
        return self._in_text(self.known(text), (), has_bare_values=False)

    def command(self, line: str) -> str:
        try:
            words = shlex.split(line)
        except ValueError:
            words = line.split()
        changed = self._words(words)
        return line if changed == words else shlex.join(changed)

    def _words(self, words: list[str]) -> list[str]:
        """The words of a command line, in which an option's name tells of the word after it."""
        changed = []
        for before, word in zip(["", *words], words, strict=False):
            name, equals, value = word.partition("=")
            if before.startswith("-") and not word.startswith("-") and suspicion(before):
                # As `--api-key VALUE`, of the user's own script.
                name, equals, value = before, "", word
            if is_secret(name, value) and not value.startswith(("fn(", "$")):
                word = f"{name}=" * bool(equals) + self._hide(value, _extended((), name))
            changed.append(self.document(self.known(word)))
        return changed

    def known(self, text: str) -> str:
        """The text without the secrets that have been found so far."""
        secrets = [s for s in self.found if len(s) >= MIN_RECOGNISED_LENGTH and s in text]
        if not secrets:
            return text
        # One that is short enough to be part of a word has to stand alone.
        patterns = [
            rf"(?<!\w){re.escape(secret)}(?!\w)" if len(secret) < 8 else re.escape(secret)
            for secret in sorted(secrets, key=len, reverse=True)
        ]
        pattern = "|".join([PLACEHOLDER.pattern, *patterns])
        return re.sub(pattern, lambda found: self.found.get(found[0], found[0]), text)

    def quoting(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Settings as they were typed, which can have a known secret without its name."""
        hidden = {key: self.known(text) for key, text in self.document(texts).items()}
        return {
            key: text if text == texts[key] else Withheld.of(texts[key], text)
            for key, text in hidden.items()
        }

    def _entry(self, key: str, value: Any, path: Path, outer_name: str) -> Any:
        if key == "facts" and path[-1:] in ((), ("environment",), ("validation",), ("test",)):
            # Its keys are the names of a table's columns, and its values hashes.
            return value
        if key == "other_envs" and not self._is_beside:
            self._is_beside = True
            try:
                return self.document(value, (key,), key)
            finally:
                self._is_beside = False
        if key == "changes" and isinstance(value, list):
            return list(map(self._change, value))
        if key == "script_arguments" and isinstance(value, list):
            pairs = zip(value, self._words(list(map(str, value))), strict=True)
            return [old if new == old else Withheld.of(restored(old), new) for old, new in pairs]
        if key == "$literal" and isinstance(value, str):
            # A tuple or a function, as text.
            named = self.document(f"{outer_name}={value}", path[:-1])
            text = named.removeprefix(f"{outer_name}=")
            return value if text == value else Withheld.of(restored(value), text)
        # The name of a table such as `credentials` or `secrets` counts for its entries.
        level = suspicion(outer_name)
        name = (
            outer_name if level == "sure" or (level == "possible" and not suspicion(key)) else key
        )
        return self.document(value, _extended(path, key), name)

    def _change(self, change: Any) -> Any:
        """Keys into the spec of a sweep's first setting, and what another setting has there."""
        match change:
            case [list(keys), value] if all(isinstance(key, str) for key in keys):
                path: Path = ()
                for key in keys[:-1]:
                    path = _extended(path, key)
                if "facts" in keys[:3]:
                    return change
                last = self._entry(keys[-1], value, path, "") if keys else self.document(value)
                return [keys, last]
        return self.document(change)

    def _hide(self, secret: str, path: Path) -> str:
        text = placeholder(path)
        if self._is_beside:
            # An env shares its secret with the training's, or else needs a variable of its own.
            taken = set(self.found.values())
            others = (placeholder((*path, str(number))) for number in count(2))
            text = self.found.get(secret) or next(
                t for t in chain([text], others) if t not in taken
            )
        self.found.setdefault(secret, text)
        return text

    def _in_text(self, text: str, path: Path, *, has_bare_values: bool) -> str:
        if has_bare_values and (called := _CALLED.search(text)):
            path = (called[1],)
        counts: Counter[str] = Counter()
        pieces, position = [], 0
        for name, start, end in sorted(_secrets_in(text, has_bare_values), key=lambda s: s[1]):
            if start < position or PLACEHOLDER.search(text, start, end):
                continue
            counts[name] += 1
            number = [str(counts[name])] if counts[name] > 1 else []
            stand_in = self._hide(text[start:end], (*_extended(path, name), *number))
            # In a call, what stands in for a number has to be quoted.
            is_number = text[start:end].isdecimal() and _IN_CALL.search(text, 0, start)
            pieces += [text[position:start], f'"{stand_in}"' if is_number else stand_in]
            position = end
        return "".join([*pieces, text[position:]])


def _extended(path: Path, key: str) -> Path:
    for part in key.split("."):
        path = () if part in _TABLES else _OF_OTHER_ENVS.get(part, (*path, part))
    return path


def _secrets_in(text: str, has_bare_values: bool) -> Iterator[tuple[str, int, int]]:
    """Each secret's name, and where in the text it starts and ends."""
    for name, pattern in _UNNAMED.items():
        yield from ((name, *found.span(1)) for found in pattern.finditer(text))
    for named in _NAMED.finditer(text):
        name, start = named[1] or named[2], named.end()
        if not suspicion(name):
            continue
        if text.startswith(tuple("'\"[({"), start):
            for first, last in _texts_of_value(text, start):
                is_code = not has_bare_values and _TEMPLATE.fullmatch(text, first, last)
                if not is_code and is_secret(name, text[first:last]):
                    yield name, first, last
        elif bare := _BARE.match(text, start):
            is_value = has_bare_values or text.endswith(("?", "&"), 0, named.start())
            value = int(bare[0]) if bare[0].isdecimal() and len(bare[0]) < 19 else bare[0]
            if is_value and bare[0].lower() not in _CONSTANTS and is_secret(name, value):
                yield name, *bare.span()


def _texts_of_value(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Where the text that starts here lies, or each in the collection that does, but for keys."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        # A call's arguments are no secrets, but the way to one.
        is_call = token[0] == "(" and token.start() > start and text[token.start() - 1].isalnum()
        if is_call or token[0] == "\n" or (not depth and token.start() > start):
            return
        if not token[1]:
            depth += 1 if token[0] in "[({" else -1
        elif not (depth and token[2]):
            yield token.start() + 1, token.end(1) - 1
