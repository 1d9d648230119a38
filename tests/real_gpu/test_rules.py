"""archfit's rules against this machine's own GPU. Only `nox -s real_gpu` collects these."""

import json
import sys

import pytest

import archfit
from archfit.machines.local import Host
from support import oracle, provision
from support.kernels.cuda_driver import (
    MAX_REGISTERS_PER_BLOCK,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    DriverError,
)
from support.kernels.launcher import real_gpu

TARGETS = "60 70 75 80 86 89 90 90a 100 100a 100f 120 120a"


@pytest.mark.parametrize("kind", ["", "ptx"])
@pytest.mark.parametrize("target", TARGETS.split())
def test_the_driver_loads_what_check_says_that_it_loads(
    cuda12, tmp_path, monkeypatch, kind, target
):
    monkeypatch.setattr("archfit.api.arguments.Host", Host)
    path = cuda12.compile(tmp_path / "k.fatbin", kind + target, "-fatbin")
    try:
        with real_gpu().function(path.read_bytes(), "kernel_k"):
            loads = True
    except DriverError:
        loads = False
    assert archfit.check(path).ok == loads


def test_the_limits_are_those_that_the_driver_states():
    facts = archfit.gpu(real_gpu().arch).facts
    stated = map(real_gpu().attribute, (MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_REGISTERS_PER_BLOCK))
    assert [facts.shared_kib << 10, facts.block_registers] == list(stated)


def test_the_simulator_accepts_and_refuses_what_torch_does_on_the_gpu():
    command = (sys.executable, oracle.FOLDER / "cases.py", "2")
    ours, theirs = (
        [json.loads(line) for line in provision.run(*command, *gpu).splitlines()]
        for gpu in ([real_gpu().arch], [])
    )
    differing = [
        f"{a} != {b}"
        for a, b in zip(ours, theirs, strict=True)
        if any(a.get(key) != b.get(key) for key in ("result", "refused"))
    ]
    assert not differing, "\n".join(differing)
