import itertools
import random

import pytest

from lite.runtime.arena import BufferRequirement, plan_arena


@pytest.mark.parametrize("seed", range(20))
def test_plan_arena_separates_buffers_with_overlapping_lifetimes(seed):
    rng = random.Random(seed)
    firsts = [rng.randrange(30) for _ in range(60)]
    requirements = [
        BufferRequirement(rng.choice([0, 1, 64, 1000, 5000]), t, t + rng.randrange(8))
        for t in firsts
    ]
    plan = plan_arena(requirements)
    blocks = [
        (range(offset, offset + r.size), range(r.first, r.last + 1))
        for offset, r in zip(plan.offsets, requirements, strict=True)
    ]
    assert all(
        byte_range.start % 64 == 0 and byte_range.stop <= plan.size for byte_range, _ in blocks
    )
    for a, b in itertools.combinations(blocks, 2):
        assert any(max(x.start, y.start) >= min(x.stop, y.stop) for x, y in zip(a, b, strict=True))


def test_plan_arena_reuses_two_buffers_for_chain():
    assert plan_arena([BufferRequirement(640, step, step + 1) for step in range(100)]).size == 1280
