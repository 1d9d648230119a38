"""Warp operations, barriers and atomics, against models of what all the threads do."""

import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.kernels.instructions import value_of

LANES = range(32)
words = st.lists(
    st.integers(0, 2**32 - 1) | st.sampled_from([0, 1, 2**31, 2**32 - 1]), min_size=32, max_size=32
)
masks = st.integers(1, 2**32 - 1) | st.sampled_from([1, 2**31, 2**32 - 1, 0xFFFF])
few = settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])


def members(mask):
    return [lane for lane in LANES if mask >> lane & 1]


def in_two_groups(instructions, code, results, values, mask):
    """Run a warp operation with ``b`` as each lane's own group: ``mask``, or the other lanes."""
    groups = [mask if mask >> lane & 1 else ~mask % 2**32 for lane in LANES]
    return instructions.run(
        code, results, "u32 u32", list(zip(values, groups, strict=True)), 32
    ), groups


@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
@few
@given(words, st.integers(0, 31), st.sampled_from([1, 2, 8, 16, 32]))
def test_shuffles(instructions, mode, values, amount, width):
    def source(lane):
        start = lane - lane % width
        if mode == "idx":
            return start + amount % width, 1
        other = {"up": lane - amount, "down": lane + amount, "bfly": lane ^ amount}[mode]
        return (
            (other, 1) if (0 if mode == "bfly" else start) <= other < start + width else (lane, 0)
        )

    control = 32 - width << 8 | (0 if mode == "up" else 31)
    rows = [(value, amount, control) for value in values]
    got = instructions.run(
        f"shfl.sync.{mode}.b32 d|p, a, b, c, -1", "u32 pred", "u32 u32 u32", rows, 32
    )
    assert got == [(values[lane], is_valid) for lane, is_valid in map(source, LANES)]


@few
@given(words, masks)
def test_votes_and_matches_stay_within_their_masks(instructions, values, mask):
    values = [value % 3 for value in values]
    got, groups = in_two_groups(
        instructions,
        "setp.ne.u32 p, a, 0; vote.sync.ballot.b32 d, p, b; vote.sync.all.pred p, p, b",
        "u32 pred",
        values,
        mask,
    )
    assert got == [
        (sum(1 << n for n in members(g) if values[n]), all(values[n] for n in members(g)))
        for g in groups
    ]
    got, _ = in_two_groups(instructions, "match.any.sync.b32 d, a, b", "u32", values, mask)
    assert got == [
        sum(1 << n for n in members(g) if values[n] == values[lane])
        for lane, g in enumerate(groups)
    ]


@pytest.mark.parametrize(
    ("name", "function"),
    [("add.u32", operator.add), ("min.s32", min), ("max.u32", max), ("xor.b32", operator.xor)],
)
@few
@given(words, masks)
def test_reductions(instructions, name, function, values, mask):
    got, groups = in_two_groups(instructions, f"redux.sync.{name} d, a, b", "u32", values, mask)
    assert got == [
        reduce(function, (value_of(values[n], name[-3:]) for n in members(g))) % 2**32
        for g in groups
    ]


@few
@given(masks)
def test_the_elected_lane_is_one_of_the_mask(instructions, mask):
    groups = [mask if mask >> lane & 1 else ~mask % 2**32 for lane in LANES]
    got = instructions.run(
        "elect.sync d|p, a", "u32 pred", "u32", [(group,) for group in groups], 32, gpu="H100"
    )
    assert [sum(got[lane][1] for lane in members(group)) for group in groups] == [1] * 32


@few
@given(words)
def test_a_barrier_counts_the_votes_of_its_own_threads(instructions, values):
    votes = [(value >> shift & 1,) for shift in range(4) for value in values]
    got = instructions.run(
        "bar.red.popc.u32 d, 0, a; bar.red.or.pred p, 0, a", "u32 pred", "pred", votes, 128
    )
    assert got == [(sum(votes, ()).count(1), max(votes)[0])] * 128
    got = instructions.run(
        "shr.u32 %r3, %r2, 6; add.u32 %r3, %r3, 1; bar.red.popc.u32 d, %r3, 64, a",
        "u32",
        "pred",
        votes,
        128,
    )
    assert got == [sum(votes[:64], ()).count(1)] * 64 + [sum(votes[64:], ()).count(1)] * 64


ATOMICS = {
    "add.u32": operator.add,
    "add.u64": operator.add,
    "min.s32": min,
    "max.u64": max,
    "and.b32": operator.and_,
    "xor.b64": operator.xor,
    "exch.b32": lambda _, b: b,
    "inc.u32": lambda a, b: 0 if a >= b else a + 1,
    "dec.u32": lambda a, b: b if a == 0 or a > b else a - 1,
}


@pytest.mark.parametrize("name", ATOMICS)
def test_an_atomic_returns_the_old_value_and_stores_the_new(instructions, name):
    kind = name[-3:]
    code = f"atom.global.{name} d, [%slot], b; ld.global.{kind} p, [%slot]"
    instructions.check(
        code,
        f"{kind} {kind}",
        f"{kind} {kind}",
        lambda a, b: (a, ATOMICS[name](value_of(a, kind), value_of(b, kind))),
    )


def test_compare_and_swap(instructions):
    code = "atom.cas.b32 d, [%slot], b, c; ld.u32 p, [%slot]"
    instructions.check(code, "u32 u32", "u32 u32 u32", lambda a, b, c: (a, c if a == b else a))


def test_atomics_from_all_cores_lose_nothing(launch):
    source = """#include <cuda_fp16.h>
    __global__ void k(int *count, double *sum, __half *small) {
      atomicAdd(count, 1); atomicAdd(sum, 0.5);
        if (threadIdx.x == 0) atomicAdd(small, __float2half(1)); }"""
    count, total, small = np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.float16)
    assert launch(source, "k", 2000, 256, [count, total, small], is_exact=True)
    assert (count[0], total[0], small[0]) == (512_000, 256_000, 2000)
