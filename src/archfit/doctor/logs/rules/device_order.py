"""Work out the number that selects one GPU of several."""

from __future__ import annotations

import re
from collections.abc import Sequence

from archfit.doctor.logs.case import Case
from archfit.findings import Fix
from archfit.hardware.gpu import Gpu

_NUMBERED = re.compile(r"(?:\b(?:Device|GPU|cuda:) ?#?\[?|^\| +)(\d)\b(.{3,80})", re.I | re.M)
_ROCMINFO_NAME = re.compile(r"^\s*Name:\s+(gfx\w+)", re.M)


def listed_number(gpu: Gpu, case: Case) -> int | None:
    """Return the GPU's number, if the log has a tool's list of devices."""
    text = case.facts.text
    for number, rest in _NUMBERED.findall(text):
        # In a sentence that numbers two devices, a name may come before its number or after it.
        is_list_entry = not re.search(r"\b(device|GPU) ?\d", rest, re.I)
        if is_list_entry and (gpu.name.lower() in rest.lower() or gpu.arch in rest):
            return int(number)
    agents = _ROCMINFO_NAME.findall(text)
    return agents.index(gpu.arch) if len(agents) > 1 and gpu.arch in agents else None


def discrete_gpu_fixes(gpu: Gpu, case: Case, overrides: Sequence[Fix]) -> list[Fix]:
    """Return the settings that hide the integrated GPU, with any that ``gpu`` itself needs.

    Windows lists the integrated GPU first. Linux has no such rule, so the command looks it up.
    """
    facts, number = case.facts, listed_number(gpu, case)
    also = "".join(f" {fix.command}" for fix in overrides)
    chosen = facts.variables.get("HIP_VISIBLE_DEVICES")
    if chosen in ("0", "1"):
        number = 1 - int(chosen)
    elif number is None and (facts.found_gpus.uses_integrated or facts.system == "windows"):
        number = 1
    in_firmware = Fix.system("Turn the integrated GPU off in the BIOS")
    if number is not None:
        remark = f"the number of {gpu.name}; set it where the program starts"
        return [Fix.setting(f"HIP_VISIBLE_DEVICES={number}{also}", remark), in_firmware]
    count = f"/^ +Name: +{gpu.arch}/ {{exit}} /^ +Name: +gfx/ {{n++}} END {{print n+0}}"
    lookup = f"$(env -u HSA_OVERRIDE_GFX_VERSION rocminfo | awk '{count}')"
    remark = f"looks up the number of {gpu.name}, 0 or 1"
    return [Fix.setting(f"export HIP_VISIBLE_DEVICES={lookup}{also}", remark), in_firmware]
