import pytest

from khop.runtime import limits


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "2000\n"}, [2000]),
        ("0::/", {"memory.max": "max\n"}, []),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "3000"}, [3000]),
        ("4:memory:/docker/a:b\n3:cpu:/", {"memory/memory.limit_in_bytes": "4000"}, [4000]),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "5000"}, [5000]),
        (None, {"memory.max": "2000"}, []),
    ],
)
def test_the_limits_of_a_container_or_a_job_are_found(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(limits._group_limits(tmp_path)) == expected
