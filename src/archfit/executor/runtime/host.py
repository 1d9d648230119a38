"""Everything that depends on the host: its processor, and how it switches between stacks."""

from __future__ import annotations

import platform
import sys
from functools import cache
from importlib.util import find_spec

from archfit.errors import UsageError

# switch_stack(save, resume, worker) saves the registers that a call must keep, and continues on
# the other stack with `worker` as the first argument. prepare_stack(top, entry) returns a stack
# that continues in `entry`.
#
# The switch ends in a jump, since a return would be predicted to go where the last thread was.
_X86_64 = """
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  mov %rdx, %rdi
  pop %rax
  jmp *%rax
prepare_stack:
  lea -64(%rdi), %rax
  mov %rsi, 48(%rax)
  ret
"""
_AARCH64 = """
switch_stack:
  sub sp, sp, #160
  stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]; stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x3, sp
  str x3, [x0]
  mov sp, x1
  ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]; ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  mov x0, x2
  br x30
prepare_stack:
  sub x0, x0, #160
  str x1, [x0, #88]
  ret
"""
_ASSEMBLY = {"x86_64": _X86_64, "aarch64": _AARCH64}
# The JIT finds the maths functions and the 128-bit helpers in these.
LIBRARIES = ("libm.so.6", "libgcc_s.so.1")


@cache
def require_support() -> None:
    """Raise UsageError unless kernels can run on this machine."""
    if sys.platform != "linux" or platform.machine() not in _ASSEMBLY:
        raise UsageError(
            f"Kernels run only on Linux, on {' or '.join(_ASSEMBLY)}, and this is "
            f"{platform.system()} on {platform.machine()}.",
            "Use WSL, a container or a virtual machine.",
        )
    if not find_spec("llvmlite"):
        raise UsageError(
            "Running kernels needs archfit's kernels extra.",
            'Install archfit again with it. In a clone, run: pip install ".[kernels]"',
        )


def stack_switching() -> str:
    """Return an LLVM module that defines ``switch_stack`` and ``prepare_stack``."""
    lines = [".text", ".p2align 6", *_ASSEMBLY[platform.machine()].strip().splitlines()]
    lines += [".globl switch_stack", ".globl prepare_stack"]
    return "\n".join(f'module asm "{line}"' for line in lines)
