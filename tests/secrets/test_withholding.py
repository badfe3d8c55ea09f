"""Secrets are found wherever a spec, a command line, a message or a source file can have them."""

import copy
import pickle
from pathlib import Path

import gymnasium
import pytest

from agentctl.agents.specs.literals import from_json_value, parse_call
from agentctl.agents.specs.stored import identifier
from agentctl.secrets.placeholders import restored
from agentctl.secrets.scanner import flagged_lines
from agentctl.secrets.withholding import Withholder, withheld

S = "$AGENTCTL_SECRET_"


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"api_token": "a b'c"}, {"api_token": f"{S}API_TOKEN"}),
        ({"db": {"password": 123456}}, {"db": {"password": f"{S}DB_PASSWORD"}}),
        ({"api_keys": ["a", "b"]}, {"api_keys": [f"{S}API_KEYS_1", f"{S}API_KEYS_2"]}),
        ({"credentials": {"me": "x"}}, {"credentials": {"me": f"{S}CREDENTIALS_ME"}}),
        ({"api_keys": {"$literal": "('a',)"}}, {"api_keys": {"$literal": f"('{S}API_KEYS',)"}}),
        (
            {"feed": {"$literal": "fn(data.open(token='abc123'))"}},
            {"feed": {"$literal": f"fn(data.open(token='{S}OPEN_TOKEN'))"}},
        ),
        (
            {"all": "m.W(credentials={'a': {'b': ['x']}}, c='y')"},
            {"all": f"m.W(credentials={{'a': {{'b': ['{S}W_CREDENTIALS']}}}}, c='y')"},
        ),
        ({"url": "pg://me:pw@host/db"}, {"url": f"pg://me:{S}URL_PASSWORD@host/db"}),
        ({"url": "http://h/?api_key=x&n=1"}, {"url": f"http://h/?api_key={S}URL_API_KEY&n=1"}),
        ({"json": '{"password": "x"}'}, {"json": f'{{"password": "{S}JSON_PASSWORD"}}'}),
    ],
)
def test_an_argument_is_withheld_and_comes_back(args, expected):
    hidden = withheld({"args": args})
    assert hidden == withheld(hidden) == {"args": expected}
    assert restored(withheld(copy.deepcopy(hidden))) == {"args": args}
    assert restored(pickle.loads(pickle.dumps(hidden))) == hidden  # noqa: S301
    assert len({identifier({"args": from_json_value(each)}) for each in (args, expected)}) == 1


def test_a_call_stays_readable():
    text = (
        r"""m.W(1, a={'token': 'it\'s 123'}, b={'token': "x1y2z3"}, key='image', password=1234)"""
    )
    assert parse_call(withheld([text])[0]).kwargs == {
        "a": {"token": f"{S}W_TOKEN"},
        "b": {"token": f"{S}W_TOKEN_2"},
        "key": "image",
        "password": f"{S}W_PASSWORD",
    }


@pytest.mark.parametrize(
    "document",
    [
        {"args": {"sort_key": "price", "max_tokens": 5, "has_key": True, "obs_keys": ["a", "b"]}},
        {"args": {"api_key": {"$literal": "fn(vault.read('broker'))"}, "password": None}},
        {"wrappers": ["gymnasium.wrappers.FilterObservation(filter_keys=['image', 'key'])"]},
        {"wrappers": ["m.W(api_key=fn(vault.read), password=None, url='http://host:80/a@b')"]},
        {"wrappers": ["m.W(api_keys=[fn(vault.read('broker'))], name='other')"]},
        {"environment": {"facts": {"data": {"password": "3f9a81c2d7"}}}},
        {"settings": {"changes": [5, [1, 2]], "key": "x"}},
    ],
)
def test_a_setting_is_left_alone(document):
    assert withheld(document) == document


def test_a_file_with_a_secrets_name_still_counts_for_an_identifier():
    assert identifier({"answers.key": "3f9a81c2d7"}) != identifier({"answers.key": "4f9a81c2d7"})


def test_what_a_sweep_changes_is_withheld_by_its_path():
    changes = [[["environment", "args", "api_token"], "b"], [["steps"], 5]]
    (setting,) = withheld({"settings": [{"changes": changes}]})["settings"]
    assert [value for _, value in setting["changes"]] == [f"{S}API_TOKEN", 5]


def test_a_varied_setting_is_withheld_as_it_was_typed():
    withholder = Withholder()
    withholder.document(["m.W(password='abcd')"])
    typed = {"wrappers": "m.W(abcd, 1)", "env_args.db": "{user: me, password: x}", "gamma": "0.9"}
    hidden = withholder.quoting(typed)
    assert restored(hidden) == typed
    assert [*hidden.values()] == [
        f"m.W({S}W_PASSWORD, 1)",
        f"{{user: me, password: {S}DB_PASSWORD}}",
        "0.9",
    ]


def test_a_command_line_and_a_message():
    withholder = Withholder({"BROKER_TOKEN": "of-the-shell", "HOME": "/root"})
    line = "s.py --api-key abc --password=def --env-arg token=ghi123 --wrapper 'm.W(pwd=jkl,n=1)'"
    hidden = withholder.command(line)
    assert not any(secret in hidden for secret in ("abc", "def", "ghi", "jkl"))
    assert hidden.endswith(",n=1)'") and withholder.command(hidden) == hidden
    assert withholder.command("--grid env_args.api_key=a,b") == (
        f"--grid 'env_args.api_key={S}API_KEY'"
    )
    text = "login(password=password) in /root: ghi123, of-the-shell, {'api_key': 'x'}"
    assert withholder.message(text) == (
        f"login(password=password) in /root: {S}TOKEN, $BROKER_TOKEN, {{'api_key': '{S}API_KEY'}}"
    )


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY = "correct-horse"',
        'def __init__(self, password: str = "hunter2"):',
        'os.environ["BROKER_TOKEN"] = "t0ps3cret"',
        "api_key: abc123def456",
        "BROKER_TOKEN=abc123def456",
        'client("AKIA" "X", "AKIA' + 'IOSFODNN7EXAMPLE")',
        'connect("ghp_' + "a1B2" * 9 + '")',
        'sign("Zm9vYmFyQmF6cXV4MTIzNDU2Nzg5MEFCQ0RFRkdI")',
        "-----BEGIN RSA " + "PRIVATE KEY-----",
    ],
)
def test_the_scanner_flags(line):
    assert flagged_lines(f"import os\n{line}\n".encode()) == [2]
    assert flagged_lines(f"{line}  # pragma: allowlist secret".encode()) == []


def test_the_scanner_passes_ordinary_envs():
    own = [
        'token = os.environ["BROKER_TOKEN"]',
        'headers = {"Authorization": "Bearer " + token, "X-Api-Key": f"{key}"}',
        'headers["Authorization"] = f"Bearer {token}"',
        'url = f"https://{user}:{password}@host/?api_key={key}"',
        "connect(api_key=api_key, password=self.password)",
        'SECRET_WORD, key, pad_token = "apple", "observation", "<pad>"',
        'SHA256 = "' + "9f86d081884c7d659a2feaa0c55ad015" * 2 + '"',
        'LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"',
        "    api_key: str",
    ]
    assert flagged_lines("\n".join(own).encode()) == []
    files = (Path(gymnasium.__file__).parent / "envs" / "toy_text").glob("*.py")
    assert [file.name for file in files if flagged_lines(file.read_bytes())] == []


@pytest.mark.parametrize(
    "args",
    [
        {"url": "postgres://me:p@Zq7@host/prices"},
        {"url": "https://ghp_Zq7abcdef123456@host/prices"},
        {"secrets": {"binance": "vmPUZq7mv9SD"}},
    ],
)
def test_a_secret_without_a_name_of_its_own(args):
    shown = withheld({"env_args": args})
    assert "Zq7" not in repr(shown)
    assert restored(shown) == {"env_args": args}
