"""Limits of cores and memory, from cgroups that are only files in a folder."""

import os

import pytest

from plait._core.system import threads
from plait._storage import cache_folder

V2 = "30 20 0:26 {top} {root}/unified rw - cgroup2 cgroup2 rw"
V1 = (
    "31 20 0:27 {top} {root}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 {top} {root}/memory rw - cgroup cgroup rw,memory\n"
) + V2
IN_V1 = "5:cpuset:/other\n4:cpu,cpuacct:/pod/job\n3:memory:/pod/job\n0::/"
NO_LIMIT = str(2**63 - 4096)
CASES = {
    "version 2": (V2, "/", "0::/pod/job", {
        "unified/pod/job/cpu.max": "250000 100000", "unified/pod/job/memory.max": "4000000",
        "unified/pod/other/cpu.max": "100000 100000", "unified/pod/other/memory.max": "1000",
    }),
    "an ancestor in version 2": (V2, "/", "0::/pod/job", {
        "unified/pod/job/cpu.max": "max 100000", "unified/pod/job/memory.max": "8000000",
        "unified/pod/cpu.max": "300000 100000", "unified/pod/memory.max": "max", "unified/pod/memory.high": "4000000",
    }),
    "a namespace": (V2, "/", "0::/", {"unified/cpu.max": "30000 10000", "unified/memory.max": "4000000"}),
    "version 1": (V1, "/", IN_V1, {
        "cpu,cpuacct/pod/job/cpu.cfs_quota_us": "-1", "cpu,cpuacct/pod/job/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/pod/cpu.cfs_quota_us": "300000", "cpu,cpuacct/pod/cpu.cfs_period_us": "100000",
        "memory/pod/job/memory.limit_in_bytes": "4000000", "memory/memory.limit_in_bytes": NO_LIMIT,
    }),
    "version 1, mounted at the group": (V1, "/pod/job", IN_V1, {
        "cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": NO_LIMIT, "memory/memory.stat": "rss 5\nhierarchical_memory_limit 4000000",
    }),
}  # fmt: skip


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def write(mounts, top, groups, files):
        root = tmp_path / "c groups"
        own = {"cgroup": groups, "mountinfo": mounts.format(top=top, root=str(root).replace(" ", r"\040"))}
        for name, text in {**files, **own}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + "\n")
        monkeypatch.setattr(threads, "_PROCESS", str(root))
        threads.usable_memory.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    yield write
    threads.usable_memory.cache_clear()


@pytest.mark.parametrize("case", CASES)
def test_limits_are_those_of_the_processes_own_group(enter, case):
    enter(*CASES[case])
    assert (threads.usable_cores(), cache_folder.memory_bytes(), cache_folder.block_limit()) == (3, 4 * 10**6, 10**6)


@pytest.mark.parametrize("mounts", [V1, "", "nonsense - cgroup"])
def test_without_limits_they_are_the_machines(enter, mounts):
    enter(mounts, "/", IN_V1, {"memory/memory.limit_in_bytes": NO_LIMIT, "unified/cpu.max": "junk"})
    assert threads.usable_cores() == 64
    assert cache_folder.memory_bytes() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
