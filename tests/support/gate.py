"""A real git repository with rules, on which to run the gate."""

import re
import subprocess

from support import provision
from support.builders import archfit_json, write_files

MANUAL = re.search(r"```toml\n(.*?)```", (provision.ROOT / "docs/gate.md").read_text(), re.S)[1]


RULES = f"""{MANUAL}
[[land.platforms]]
name = "a100"
gpus = "A100"
jobs = "cuda / a100"
words = "cublasLt"

[[land.platforms]]
name = "h100"
gpus = "H100"
jobs = "cuda / h100"

[[land.platforms]]
name = "windows"
system = "windows"
jobs = "binaries / *windows*"
paths = ".ci/windows/"
builds = "*-windows-*"

[release]
gpus = ["A100"]
cuda = ["12.8"]
platforms = ["linux-x86_64", "windows-x86_64"]
"""


GPUS = "rocm a100 h100"


class Clone:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-b", "main")

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def commit(self, files, subject="change"):
        write_files(self.folder, files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject)
        return self

    def plan(self, files, *options):
        write_files(self.folder, files)
        return archfit_json("land", "plan", *options)


def platform_summary(document):
    names = [platform["name"] for platform in document["platforms"]]
    return " ".join([*names, *(f"!{each['arch']}" for each in document["uncovered"])])


def summary_of_edit(clone, path, source, others=None):
    clone.commit({path: source.replace("HERE", "old"), **(others or {})})
    return platform_summary(clone.plan({path: source.replace("HERE", "new")}))
