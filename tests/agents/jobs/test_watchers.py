"""`eval --video` and `eval --trace`."""

import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from helpers import TOY, strict_json
from PIL import Image

FADING = "contrib_envs:Fading"


def baseline(env, *flags, episodes=4, seed=3):
    return [
        "eval",
        "--baseline",
        "random",
        "--env",
        env,
        "--episodes",
        episodes,
        "--seed",
        seed,
        *flags,
    ]


def read_frames(file):
    reader = imageio_ffmpeg.read_frames(f"file:{Path(file).absolute()}")
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def read_trace(file="trace.jsonl"):
    return [strict_json(line) for line in Path(file).read_text().splitlines()]


def returns_in(steps):
    episodes = sorted({step["episode"] for step in steps})
    return [sum(step["reward"] for step in steps if step["episode"] == i) for i in episodes]


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("file", ["film.gif", "film.mp4", "-a:b %d.GIF"])
@pytest.mark.process
def test_a_video_has_the_first_episodes_reset_and_each_of_its_steps(cli, file, width):
    run = cli.json(*baseline(FADING, f"--video={file}", "--n-envs", width))
    assert cli.episodes(run)[0]["length"] == 5
    brightness = [frame.mean() for frame in read_frames(file)]
    assert brightness == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)


@pytest.mark.process
def test_a_real_env_is_filmed_with_no_display_and_scores_the_same(cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    model = cli.train(env="CartPole-v1", steps=32)
    flags = ["--episodes", 2, "--max-steps", 6]
    plain = cli.json("eval", "--from", model["id"], *flags)
    filmed = cli.json("eval", "--from", model["id"], *flags, "--video", "pole.gif")
    assert (filmed["protocol_id"], cli.rewards(filmed)) == (plain["protocol_id"], [6, 6])
    with Image.open("pole.gif") as gif:
        assert (gif.size, gif.n_frames, gif.info["duration"]) == ((600, 400), 7, 20)
        assert len(gif.convert("RGB").getcolors()) > 3


def test_a_trace_holds_numpy_values_as_json(cli):
    cli.json(*baseline("contrib_envs:Informative", "--trace", "trace.jsonl"))
    assert read_trace()[1]["info"] == {
        "single": 0.5,
        "long": 0.25,
        "grid": [[0, 1], [2, 3]],
        "flag": True,
        "odd": ["NaN", "Infinity", "-Infinity"],
        "nested": {"7": [2, None]},
        "thing": "range(0, 3)",
    }


def test_a_trace_lists_whole_episodes_in_order_at_any_width(cli):
    traces = []
    for width in (1, 3):
        flags = ["--env-arg", "acts=vector", "--trace", "trace.jsonl", "--n-envs", width]
        run = cli.json(*baseline("contrib_envs:Uneven", *flags))
        traces.append(read_trace())
    steps = traces[0]
    assert steps == traces[1]
    assert [(s["episode"], s["seed"], s["step"], s["terminated"]) for s in steps] == [
        (episode, 3 + episode, step, step == length - 1)
        for episode, length in enumerate([5, 6, 2, 3])
        for step in range(length)
    ]
    assert returns_in(steps) == pytest.approx(cli.rewards(run))
    paid_for_actions = [sum(step["action"]) * (step["step"] + 1) for step in steps]
    assert [step["reward"] for step in steps] == pytest.approx(paid_for_actions, abs=1e-5)


def test_traced_rewards_are_the_envs_own_beneath_wrappers(cli):
    flags = ["--env-arg", "pay=3", "--wrapper", "toy_envs.Arcade", "--trace", "trace.jsonl"]
    run = cli.json(*baseline(TOY, *flags, episodes=2))
    assert [step["reward"] for step in read_trace()] == [6] * 10
    assert returns_in(read_trace()) == cli.rewards(run) == [30, 30]


@pytest.mark.parametrize(("pay", "spelt"), [("nan", "NaN"), ("-inf", "-Infinity")])
def test_a_reward_that_is_not_finite_spoils_only_its_own_line(cli, pay, spelt):
    flags = ["--env-arg", f"pay={pay}", "--trace", "trace.jsonl"]
    run = cli.json(*baseline("contrib_envs:Glitching", *flags, episodes=1))
    assert [step["reward"] for step in read_trace()] == [1, spelt, *[1] * 8]
    assert cli.rewards(run) == [spelt]


@pytest.mark.process
def test_a_failed_evaluation_leaves_the_steps_that_led_to_the_failure(cli):
    flags = ["--env-arg", "fail_at=8", "--n-envs", 1, "--trace", "trace.jsonl"]
    cli.json(*baseline(FADING, *flags, "--video", "film.mp4"), status=1)
    assert [step["episode"] for step in read_trace()] == [0] * 5 + [1] * 2
    assert len(read_frames("film.mp4")) == 6


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        (FADING, ["--video", "film.avi"], ".gif or an .mp4"),
        (FADING, ["--video", "absent/film.gif"], "there is no folder absent"),
        (FADING, ["--trace", "absent/trace.jsonl"], "there is no folder absent"),
        (FADING, ["--trace", "."], "it is a folder"),
        (FADING, ["--trace", "x" * 300], "File name too long"),
        (FADING, ["--trace", "kept.gif", "--video", "./kept.gif"], "a file of its own"),
        (TOY, ["--video", "kept.gif"], "render_mode='rgb_array'"),
        (FADING, ["--trace", "new.jsonl", "--video", "film.avi"], ".gif or an .mp4"),
    ],
)
def test_a_file_that_cannot_be_made_is_refused_before_any_is_touched(cli, env, flags, message):
    Path("kept.gif").write_text("mine")
    assert message in cli.refusal(*baseline(env, *flags))
    assert Path("kept.gif").read_text() == "mine"
    assert not Path("new.jsonl").exists()


def test_a_video_without_its_extra_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert 'pip install "agentctl-rl[video]"' in cli.refusal(
        *baseline(FADING, "--video", "film.gif")
    )
