import pytest

from lite.system import thread_count


@pytest.mark.parametrize(
    ("allowed", "file_name", "speeds", "quota", "expected"),
    [
        (range(8), "cpu_capacity", [414] * 4 + [1024] * 4, "max 100000", 4),
        (range(3), "cpu_capacity", [414] * 4 + [1024] * 4, "", 3),
        (range(6), "cpufreq/cpuinfo_max_freq", [1200] * 4 + [2000] * 2, "", 2),
        (range(4), "other", [1] * 4, "", 4),
        (range(4), "other", [1] * 4, "150000 100000", 2),
    ],
)
def test_count_fast_cores_respects_affinity_capacity_and_quota(
    allowed, file_name, speeds, quota, expected, tmp_path, monkeypatch
):
    files = {
        f"devices/system/cpu/cpu{core}/{file_name}": speed for core, speed in enumerate(speeds)
    }
    for name, contents in {**files, "fs/cgroup/cpu.max": quota}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{contents}\n")
    monkeypatch.setattr(thread_count, "get_allowed_cores", lambda: set(allowed))
    assert thread_count.count_fast_cores(tmp_path) == expected
