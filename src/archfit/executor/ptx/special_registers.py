"""The values of PTX's special registers, such as ``%tid.x``. A cluster is always one block."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from archfit.executor.builder import Value, constant
from archfit.executor.program import GRID_BARRIER_ADDRESS, RESERVED_SHARED
from archfit.executor.ptx.syntax import Name

if TYPE_CHECKING:
    from archfit.executor.ptx.operation import Operation

_BY_AXIS = {
    "%tid": "thread_index",
    "%ntid": "block_size",
    "%ctaid": "block_index",
    "%nctaid": "grid_size",
    "%clusterid": "block_index",
    "%nclusterid": "grid_size",
}
_FROM_RUNTIME = {
    "%laneid": "lane_index",
    "%warpid": "warp_index",
    "%dynamic_smem_size": "dynamic_shared_size",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "read_clock"),
}
_CONSTANTS = {
    **dict.fromkeys(("%gridid", "%cluster_nctaid", "%cluster_nctarank"), 1),
    **dict.fromkeys(("%cluster_ctaid", "%cluster_ctarank", "%is_explicit_cluster"), 0),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi", "%envreg1"), 0),
    "%nwarpid": 64,
}
_NOT_SIMULATED = re.compile(r"%(pm\d.*|envreg\d+|\w+_smem_\w+|current_graph_exec)")


def special_register(op: Operation, name: Name) -> Value | None:
    """Return the value of a special register, or None if there is none of that name."""
    builder, text, facts = op.builder, name.text, op.scope.gpu.facts
    if text in _BY_AXIS and name.selector in ("x", "y", "z"):
        return builder.runtime(_BY_AXIS[text], "xyz".index(name.selector))
    if text in _FROM_RUNTIME:
        return builder.runtime(_FROM_RUNTIME[text])
    if text in _CONSTANTS:
        return constant("i32", _CONSTANTS[text])
    if text in ("%smid", "%nsmid"):
        count = constant("i64", (facts and facts.multiprocessors) or 1)
        return (
            builder.apply("urem", builder.runtime("block_number"), count)
            if text == "%smid"
            else count
        )
    if text == "%envreg2":
        # With %envreg1, this is where cooperative groups keep the barrier of the grid.
        return builder.apply("mul", builder.runtime("is_cooperative"), GRID_BARRIER_ADDRESS)
    if match := re.fullmatch(r"%lanemask_(eq|lt|le|gt|ge)", text):
        own = builder.apply("shl", 1, builder.runtime("lane_index"))
        below = builder.apply("sub", own, 1)
        up_to = builder.apply("or", below, own)
        masks = {
            "eq": own,
            "lt": below,
            "le": up_to,
            "gt": builder.invert(up_to),
            "ge": builder.invert(below),
        }
        return masks[match[1]]
    if match := re.fullmatch(r"%reserved_smem_offset_(begin|[01]|end|cap)", text):
        builder.program.uses_reserved_shared = True
        return constant("i32", {"begin": 0, "0": 0, "1": 256}.get(match[1], RESERVED_SHARED))
    if _NOT_SIMULATED.fullmatch(text):
        raise op.not_simulated(f"The register {text}")
    return None
