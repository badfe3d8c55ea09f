"""Tells by its name and its value whether an argument or a variable is a secret.

A secret is no part of an identifier, so taking a setting for one would pool different envs. In RL,
a key is mostly that of a dict, and a token often a piece or a word. So these names count only
with a qualifier such as `api`, or with a value that no person would pick as a name.
"""

import re
from functools import lru_cache
from typing import Literal

# `sure` counts with any value, `likely` with all but a short word, and `possible` with no name.
Suspicion = Literal["sure", "likely", "possible"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALWAYS = _words("password passwd passphrase pwd credential authorization")
_BY_CONTEXT: dict[str, Suspicion] = {
    "token": "likely",
    "secret": "likely",
    "auth": "likely",
    "key": "possible",
    "pass": "possible",
    "secrets": "possible",
}
_OF_A_SERVICE = _words(
    "access account anthropic api app auth aws azure bearer bot client consumer deploy encryption "
    "github gitlab hf hmac huggingface jwt licence license mlflow oauth openai private refresh "
    "secret service session signing slack ssh subscription wandb webhook"
)
_OF_A_SETTING = _words(
    "action agent base bos cache camera cls column dataset dict done door end eos feature filter "
    "goal group image index info input label level log map mask metric obs observation output pad "
    "padding player primary prng quote reward rng score sensor sep sort special start state stop "
    "success target unk"
)
# A name that begins or goes on with one of these is a switch, a count or a rate.
_OF_A_QUANTITY = _words("has is max min n need needs num per require requires use")
_ENDINGS = _words("id str string value")
_OF_A_PLACE = _words("dir file filename folder path")
_SHELLS_FOLDERS = ("PWD", "OLDPWD")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RUN_TOGETHER = re.compile(r"(api|access|auth|client|private|secret)(?=key|token|secret)")
# A word, a size or a year, as in `agent0`, `lidar_360`, `rgb_84x84` and `prices/2020`.
_PART = r"(\d{2,4}x\d{2,4}|[12]?\d{3}|[A-Za-z]{0,19}\d{0,2})"
_PLAIN_NAME = re.compile(rf"{_PART}([-_./: ]{_PART})*")
# Of a vocabulary, or a pair that is traded.
_SPECIAL_TOKEN = re.compile(r"<.*>|\[.*\]|[A-Z]{3,5}[-/_][A-Z]{3,5}")
# Any name of a secret has one of these in it.
HINTS = ("key", "token", "secret", "pass", "pwd", "credential", "auth")


def is_secret_name(name: str) -> bool:
    """Whether the name can be that of a secret. `is_secret` is surer, where the value is known."""
    return suspicion(name) is not None


def is_secret(name: str, value: object) -> bool:
    """Whether this text or number, under this name, is a token, a key or a password."""
    level = suspicion(name)
    if not isinstance(value, str):
        return level == "sure" and type(value) is int and value >= 1000
    if level == "sure":
        return bool(value)
    if level is None or _SPECIAL_TOKEN.fullmatch(value):
        return False
    if level == "likely":
        return len(value) >= (8 if value.isalpha() else 6)
    return len(value) >= 8 and not _PLAIN_NAME.fullmatch(value)


@lru_cache(maxsize=4096)
def suspicion(name: str) -> Suspicion | None:
    """How much the name alone says. Of `env_args.api_key`, the last part counts."""
    if name in _SHELLS_FOLDERS or not re.fullmatch(r"[\w.-]+", name):
        return None
    spaced = " ".join(_WORD.findall(name.rpartition(".")[2])).lower()
    words = _RUN_TOGETHER.sub(r"\1 ", spaced).split()
    if words and words[-1] in _ENDINGS:
        # As `access_key_id`. A `token_id` is a number in a vocabulary.
        return "sure" if suspicion("_".join(words[:-1])) == "sure" else None
    if not words or words[-1] in _OF_A_PLACE:
        return None
    if not _OF_A_QUANTITY.intersection(words):
        if _ends_in_secret(words):
            return "sure"
        if words[-1] in _BY_CONTEXT and not _OF_A_SETTING.intersection(words):
            return _BY_CONTEXT[words[-1]]
    # As `api_key_binance` or `use_auth_token`, which `password_policy` cannot be told from.
    starts = (words[: end + 1] for end in range(len(words)))
    return "possible" if any(map(_ends_in_secret, starts)) else None


def _ends_in_secret(words: list[str]) -> bool:
    *qualifiers, last = words
    noun = last.removesuffix("s")
    return noun in _ALWAYS or (noun in _BY_CONTEXT and not _OF_A_SERVICE.isdisjoint(qualifiers))
