"""The limits of a container or a job, in folders that stand for /proc and /sys."""

import os
from pathlib import Path

import pytest
from helpers import quick

from agentctl.agents.sb3.machine import cgroups
from agentctl.agents.sb3.machine.devices import usable_cores
from agentctl.agents.sb3.machine.sizes import memory_bytes

GB = 10**9
VERSION_1 = {"cpu,cpuacct": "cgroup cgroup rw,cpu,cpuacct", "memory": "cgroup cgroup rw,memory"}
VERSION_2 = {"": "cgroup2 cgroup2 rw,nsdelegate"}


@pytest.fixture
def confine(monkeypatch, tmp_path):
    def confine(mounts, group, files, top="/"):
        texts = {
            "proc/cgroup": "".join(f"1:{name}:{group}\n" for name in mounts),
            "proc/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
            + "".join(
                f"2 1 0:3 {top} {tmp_path}/c\\040g/{name} rw shared:9 - {kind}\n"
                for name, kind in mounts.items()
            ),
            **{f"c g/{name}": f"{text}\n" for name, text in files.items()},
        }
        for name, text in texts.items():
            Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(tmp_path, name).write_text(text)

    monkeypatch.setattr(cgroups, "OWN_PROCESS", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    return confine


def test_the_tightest_group_of_version_2_counts(confine):
    files = {
        "job/cpu.max": "350000 100000",
        "job/memory.max": "max",
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": 1 * GB,
        "other/cpu.max": "100000 100000",
    }
    confine(VERSION_2, "/job/step", files)
    assert (usable_cores(), memory_bytes()) == (3, 1 * GB)


def test_the_tightest_group_of_version_1_counts(confine):
    files = {
        "cpu,cpuacct/job/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/job/step/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/job/step/cpu.cfs_period_us": 50000,
        "memory/job/memory.limit_in_bytes": 1 * GB,
        "memory/job/step/memory.limit_in_bytes": 9223372036854771712,
    }
    confine(VERSION_1, "/job/step", files)
    assert (usable_cores(), memory_bytes()) == (4, 1 * GB)


def test_a_container_has_its_own_group_at_the_top(cli, confine):
    files = {"cpu.max": "50000 100000", "memory.max": GB // 2}
    confine(VERSION_2, "/docker/abc", files, top="/docker/abc")
    assert usable_cores() == 1
    wide = "--set", "policy_kwargs.net_arch=[8000,8000]"
    assert "0.5 GB of memory" in cli.refusal(*quick(), *wide, "--dry-run")


def test_without_groups_the_machine_counts(confine):
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (usable_cores(), memory_bytes()) == (64, installed)
