"""Reading a pickle's data runs none of it, whatever the bytes are."""

import os
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from agentctl.agents.sb3.plain import inert_pickle
from agentctl.agents.sb3.plain.inert_pickle import as_array, as_plain, read_inert
from agentctl.agents.sb3.plain.statistics import Statistics

PROTOCOLS = range(2, pickle.HIGHEST_PROTOCOL + 1)


@pytest.fixture(scope="module")
def wrapper():
    envs = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0), clip_obs=5, epsilon=0.01)
    envs.reset()
    for _ in range(20):
        envs.step(np.array([0, 1]))
    return envs


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_statistics_scale_as_their_vecnormalize_does(wrapper, protocol):
    # The package that an old file names is not installed.
    content = pickle.dumps(wrapper, protocol).replace(b"gymnasium.", b"gym_older.")
    read = Statistics.parse(content)
    assert read.connectors == ("normalize(clip=5.0)", "scale_reward")
    seen = np.array([0.01, -0.2, 0.03, 0.1])
    scaled = (seen - read.state["normalize/mean"]) / np.sqrt(read.state["normalize/var"] + 1e-8)
    np.testing.assert_allclose(scaled, wrapper.normalize_obs(seen), rtol=1e-6)
    assert read.state["scale_reward/count"] == wrapper.ret_rms.count


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_keep_their_type_and_order(protocol):
    table = np.arange(6).reshape(2, 3)
    for array in (table.astype(">f4"), np.asfortranarray(table), table > 2, np.uint8(7)):
        read = as_array(read_inert(pickle.dumps(array, protocol)))
        assert (read.dtype.str[1:], read.tolist()) == (array.dtype.str[1:], array.tolist())
    with pytest.raises(ValueError, match="array of numbers"):
        as_array(read_inert(pickle.dumps(np.array([{}]), protocol)))


class Command:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "content",
    [
        *(pickle.dumps(Command(), protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)),
        b"ctheirs\nrun\n(tR.",
        b"(itheirs\nRun\n.",
        b"(ctheirs\nRun\no.",
        b"\x80\x02ctheirs\nRun\n)\x81}b.",
        b"\x80\x04ctheirs\nRun\n)}\x92.",
        b"cbuiltins\ngetattr\n(cos\nmkdir\nV__call__\ntR(Vran\ntR.",
    ],
)
def test_nothing_is_imported_or_called(content, monkeypatch, tmp_path):
    Path("theirs.py").write_text("import os\nos.mkdir('ran')\nclass Run: pass\nrun = Run")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "theirs", raising=False)
    modules = set(sys.modules)
    with suppress(ValueError):
        read_inert(content)
    assert (Path("ran").exists(), set(sys.modules)) == (False, modules)
    # The ordinary unpickler does run each of them.
    pickle.loads(content)  # noqa: S301
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x80\x05\x96" + (2**40).to_bytes(8, "little") + b".", "damaged"),
        (b"N" + b"20" * inert_pickle.MAX_OPERATIONS + b".", "operations"),
        # A tuple of 2**200 values, and one nested 100,000 deep, each as a key.
        (b"})" + b"2\x86" * 200 + b"Ns.", "damaged"),
        (b"})" + b"\x85" * 100_000 + b"Ns.", "damaged"),
        (b"\x80\x02\x82\x01.", "damaged"),
        (b"Pname\n.", "damaged"),
    ],
    ids=["long", "endless", "wide", "deep", "extension", "persistent"],
)
def test_a_small_file_cannot_take_much_time_or_memory(content, reason):
    began = time.process_time()
    with pytest.raises(ValueError, match=reason):
        read_inert(content)
    assert time.process_time() - began < 20


def test_size_is_bounded(monkeypatch):
    loop = []
    loop += [loop, loop]
    with pytest.raises(ValueError, match="too large"):
        as_plain(read_inert(pickle.dumps(loop)))
    monkeypatch.setattr(inert_pickle, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than 100 bytes"):
        read_inert(pickle.dumps(b"x" * 100))


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=4))
def test_a_changed_file_gives_finite_statistics_or_a_plain_error(wrapper, edits):
    content, modules = bytearray(pickle.dumps(wrapper, 4)), set(sys.modules)
    for share, dropped, added in edits:
        start = int(share * len(content))
        content[start : start + dropped] = added
    with suppress(ValueError):
        state = Statistics.parse(bytes(content)).state
        assert all(np.isfinite(array).all() for array in state.values())
    assert set(sys.modules) == modules
