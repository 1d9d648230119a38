"""The gate's plan for a change: its rules, commits, jobs and warnings."""

import pytest

from support.builders import archfit_cli, write_files
from support.gate import MANUAL, RULES, Clone, platform_summary
from support.sites import causes


def test_a_change_for_gfx1100_where_ci_has_only_an_mi300x(clone):
    document = clone.plan({"blas.cpp": 'int x;\nskip("gfx1100");', "README.md": "sm_120"})
    (platform,), (uncovered,) = document["platforms"], document["uncovered"]
    assert (platform["jobs"], platform["because"]) == (["rocm / *"], ["blas.cpp:2 says gfx1100"])
    assert (uncovered["arch"], uncovered["job"]) == ("gfx1100", "pytest --simulate-gpu gfx1100")
    assert [archfit_cli("land", "plan", *more).exit_code for more in ([], ["--strict"])] == [0, 1]
    assert "which no CI job has" in archfit_cli("land", "plan").stdout


def test_a_simulated_job_is_required_but_does_not_count_as_hardware(clone):
    virtual = (
        '[[land.platforms]]\nname = "virtual"\ngpus = "gfx1100"\njobs = "v"\nsimulated = true\n'
    )
    document = clone.commit({"archfit.toml": virtual + RULES}).plan({"x.py": "gfx1100"})
    assert (platform_summary(document), document["uncovered"][0]["simulated_by"]) == (
        "virtual rocm !gfx1100",
        ["virtual"],
    )


def test_removed_lines_and_renamed_files(clone):
    clone.commit({"csrc/hip/k.cpp": "int k;", "x.cu": "#if __CUDA_ARCH__ == 900\nint x;\n#endif\n"})
    clone.git("mv", "csrc/hip/k.cpp", "k.cpp")
    document = clone.plan({"x.cu": "#if __CUDA_ARCH__ == 900\n#endif\n"})
    assert platform_summary(document) == "rocm h100"
    assert document["platforms"][1]["because"][0].startswith("x.cu:2 (removed) is inside #if")


def test_a_new_cuda_version_needs_the_jobs_that_build_it(clone):
    assert platform_summary(clone.plan({"archfit.toml": RULES + "# A remark on gfx1100\n"})) == ""
    document = clone.plan({"archfit.toml": RULES.replace('["12.8"]', '["12.8", "12.9"]')})
    (because,) = document["platforms"][0]["because"]
    assert (platform_summary(document), "cp312-cu129-windows-x86_64" in because) == (
        "windows",
        True,
    )
    assert causes(document) == ["warning:no-signal"]
    assert "cp312-cu129-linux-x86_64." in document["findings"][0]["message"]
    document = clone.plan({"archfit.toml": RULES + '[release.dependencies.a]\npath = "absent"'})
    assert platform_summary(document) == "windows"


def test_the_rules_and_the_diff_come_from_the_right_commits(clone):
    clone.git("checkout", "-b", "change")
    clone.commit({"archfit.toml": RULES.replace(".ci/windows/", "none"), ".ci/windows/a.bat": ""})
    clone.git("checkout", "main")
    clone.commit({"csrc/hip/later.cpp": ""})
    document = clone.plan({"csrc/hip/untracked.cpp": ""}, "--base", "main", "--head", "change")
    assert (platform_summary(document), document["rules"]) == ("windows", "archfit.toml on main")


def test_bad_input(clone):
    assert "cannot find the commit" in archfit_cli("land", "plan", "--base=--all").stderr
    wrong = (
        '[[land.platforms]]\nname = "a"\ngpus = "H1000"\npath = "x"\n[[land.platforms]]\njobs = "b"'
    )
    done = archfit_cli("land", "plan", "--config", write_files(clone.folder, {"w": wrong}) / "w")
    assert (done.exit_code, "has 4 errors" in done.stderr) == (2, True)
    clone.commit({"archfit.toml": ""})
    assert "has rules for landing" in archfit_cli("land", "plan").stderr


def test_code_for_windows_with_no_such_platform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = Clone(tmp_path).commit({"archfit.toml": MANUAL}).plan({"a.cpp": "#ifdef _WIN32\n"})
    assert "affects Windows, which no CI job has" in plan["findings"][0]["message"]


def test_gpu_source_with_no_gpu_job_is_a_warning_for_nvidia_only(clone):
    clone.commit({"archfit.toml": '[[land.platforms]]\nname = "cpu"\njobs = "test"\n'})
    assert platform_summary(clone.plan({"ops.cu": "int x;"})) == "!sm_70"


def test_one_edit_to_a_table_gives_one_warning(clone):
    rows = "".join(f'"{arch}": 1,\n' for arch in ("sm_75", "sm_86", "sm_120", "gfx1100"))
    document = clone.plan({"table.py": rows})
    assert (len(document["uncovered"]), causes(document)) == (4, ["warning:no-signal"])


def test_adding_to_a_list_affects_only_what_was_added(clone):
    clone.commit({"build.sh": 'archs="gfx90a;gfx1100"\n'})
    assert platform_summary(clone.plan({"build.sh": 'archs="gfx90a;gfx1100;gfx1201"\n'})) == (
        "rocm !gfx1201"
    )


@pytest.mark.parametrize(
    ("path", "subject", "expected"),
    [
        ("a.py", "Fix the windows build", "windows"),
        ("a.py", "[AMD] Fix it on gfx1100 too", "rocm"),
        ("a.py", "Add sliding windows", ""),
        ("a.md", "Explain Windows", ""),
    ],
)
def test_a_commits_subject_names_a_platform(clone, path, subject, expected):
    clone.commit({path: "x"}, subject)
    assert platform_summary(clone.plan({}, "--base", "HEAD^")) == expected


@pytest.mark.parametrize(("owner", "expected"), [("ROCm", "rocm"), ("other", "rocm a100 h100")])
def test_a_submodule(clone, owner, expected):
    clone.commit({".gitmodules": f'[submodule "a"]\npath = lib\nurl = ../../{owner}/lib.git\n'})
    clone.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    clone.git("commit", "-m", "change")
    assert platform_summary(clone.plan({}, "--base", "HEAD^", "--head", "HEAD")) == expected


def test_the_rest_of_a_pyproject_that_has_the_rules_is_read(clone):
    rules = MANUAL.replace("[[land", "[[tool.archfit.land")
    clone.commit({"archfit.toml": "", "pyproject.toml": rules})
    assert platform_summary(clone.plan({"pyproject.toml": rules + 'words = "ROCM"\n'})) == ""
    build = '[tool.scikit-build]\ncmake.define.USE_ROCM = "ON"\n'
    assert platform_summary(clone.plan({"pyproject.toml": rules + build})) == "rocm"


def test_a_checkout_with_windows_line_endings(clone):
    source = "#ifdef USE_ROCM\nint x;\n#endif\nint old;\n"
    clone.commit({".gitattributes": "*.cpp text eol=crlf", "a.cpp": source})
    edited = source.replace("old", "new").replace("\n", "\r\n")
    assert platform_summary(clone.plan({"a.cpp": edited})) == ""


def test_a_tracked_file_that_gitignore_matches_is_searched(clone):
    clone.commit({"a.cmake": "if(WIN32)\nadd_library(x a.cpp)\nendif()", "a.cpp": "int x;\n"})
    clone.commit({".gitignore": "*.cmake"})
    assert platform_summary(clone.plan({"a.cpp": "int x;\nint y;\n"})) == "windows"
