"""Which arguments are secrets, and which are settings that only sound like one."""

import pytest

from agentctl.secrets.names import is_secret, is_secret_name

SECRETS = {
    "api_token": "a",
    "apiKey": "abc",
    "APIKEY": "abc",
    "X-Api-Key": "abc",
    "OPENAI_API_KEY": "abc",
    "aws_access_key_id": "abc",
    "env_args.client_secret": "abc",
    "db_password": 123456,
    "Authorization": "Basic dTpw",
    "BROKER_TOKEN": "hunter2",
    "token": "correcthorse",
    "secret": "s3cr3t",
    "key": "sk-4f9a81c2d7",
    "exchange_key": "PK7Q2M4X9Z",
    "product_key": "ABCD-1234-EFGH-5678",
    "api_key_binance": "vmPUZE6mv9SD",
    "use_auth_token": "hf_abcd12345",
    "db_pass": "hunter2x1",
}
SETTINGS = {
    "sort_key": "sensor1234",
    "obs_keys": "image",
    "filter_keys": "achieved_goal",
    "key": "agent_0/front-camera",
    "data_key": "prices/2020.csv",
    "scan_key": "lidar_360",
    "view_key": "agentview_128x128",
    "traded_token": "BTC-USD",
    "base_token": "ethereum",
    "password_policy": "longest_first",
    "api_key_file": "keys/a1b2c3.pem",
    "render_pass": "segmentation",
    "prng_key": 123456,
    "has_key": True,
    "use_auth": "sometimes",
    "max_tokens": 5000,
    "reward_per_token": "linear_decay",
    "eos_token": "endoftext",
    "think_token": "<|thinking|>",
    "token_id": "50256000",
    "token": "X",
    "secret": "apple",
    "secret_word": "elephants",
    "key_file": "keys/2024.pem",
    "keyboard": "qwerty123",
    "monkey": "qwerty123",
    "password": None,
    "api_key": "",
    "PWD": "/home/me/project",
    "file data/password": "3f9a81c2d7",
}


@pytest.mark.parametrize(("name", "value"), SECRETS.items())
def test_a_secret(name, value):
    assert is_secret(name, value) and is_secret_name(name)


@pytest.mark.parametrize(("name", "value"), SETTINGS.items())
def test_a_setting(name, value):
    assert not is_secret(name, value)
