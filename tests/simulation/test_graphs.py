"""CUDA graphs: what a capture records, and what a replay does."""

import copy
import gc
import weakref
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.distributed._functional_collectives import all_reduce
from torch.utils.checkpoint import checkpoint

import archfit

MIB = 1 << 20

pytestmark = pytest.mark.usefixtures("a100")


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


def test_capture_computes_nothing_and_replay_uses_the_same_memory():
    x, total, calls = torch.ones(3, device="cuda"), torch.zeros(3, device="cuda"), []

    def work():
        calls.append(torch.cuda.is_current_stream_capturing())
        return total.add_(x)[1:] * 2

    graph, y = captured(work)
    address = y.data_ptr()
    assert (total.tolist(), y.isnan().all().item(), y.is_cuda) == ([0, 0, 0], True, True)
    graph.replay()
    x.fill_(5)
    graph.replay()
    assert (total.tolist(), y.tolist(), y.data_ptr()) == ([6, 6, 6], [12, 12], address)
    assert (calls, torch.cuda.is_current_stream_capturing()) == ([True], False)


def test_a_graph_keeps_addresses_and_numbers_not_names():
    x, scale = torch.ones(2, device="cuda"), torch.tensor(2.0)
    old = x.detach()
    graph, y = captured(lambda: x * scale)
    x.data = torch.zeros(2, device="cuda")
    scale.fill_(100)
    old.fill_(3)
    graph.replay()
    assert y.tolist() == [6, 6]


def test_values_that_do_not_exist_yet_cause_no_error_in_capture():
    index, divisor = (torch.full((2,), value, device="cuda") for value in (99, 0))
    table = torch.arange(4, device="cuda") * 10
    graph, y = captured(lambda: table[index] // divisor)
    index.fill_(3)
    divisor.fill_(2)
    graph.replay()
    assert y.tolist() == [15, 15]
    with pytest.raises(RuntimeError, match="must match the size"):
        captured(lambda: index.clone() + table)


def test_results_may_grow_and_be_given_as_out():
    x = torch.arange(4.0, device="cuda")

    def work():
        out = torch.add(x, 1, out=torch.empty(0, device="cuda"))
        return out.resize_(400)[:4] * 2

    graph, y = captured(work)
    graph.replay()
    assert y.tolist() == [2, 4, 6, 8]


def test_pinned_memory_is_copied_at_each_replay():
    host = torch.zeros(2).pin_memory()
    graph, back = captured(lambda: (host.cuda(non_blocking=True) + 1).to("cpu", non_blocking=True))
    host.fill_(4)
    graph.replay()
    assert (back.tolist(), back.device.type) == ([5, 5], "cpu")


def test_a_graph_keeps_the_precision_that_it_was_captured_with():
    x = torch.randn(16, 16, device="cuda")
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        rounded, (graph, y) = x @ x, captured(lambda: x @ x)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    graph.replay()
    assert (torch.equal(y, rounded), torch.equal(y, x @ x)) == (True, False)


def test_each_replay_draws_the_numbers_that_eager_code_would():
    own = torch.Generator("cuda")

    def draw():
        return torch.rand(4, device="cuda") + torch.randn(4, device="cuda", generator=own)

    def seed():
        torch.manual_seed(1)
        own.manual_seed(2)

    seed()
    expected = [draw() for _ in range(3)]
    seed()
    graph, y = captured(draw)
    graph.replay()
    first, second = y.clone(), draw()
    graph.replay()
    assert all(map(torch.equal, (first, second, y), expected))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(8, 16)
        self.front = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.MaxPool1d(2))
        self.layer = nn.TransformerEncoderLayer(8, 1, 16, batch_first=True)

    def forward(self, tokens):
        hidden = checkpoint(self.layer, self.front(self.embedding(tokens)), use_reentrant=False)
        return nn.functional.cross_entropy(hidden.flatten(0, 1), tokens.flatten())


@pytest.mark.parametrize(("autocast", "options"), [(False, {}), (True, {"fused": True})])
def test_a_captured_training_step_matches_the_eager_one(autocast, options):
    batches = torch.randint(8, (4, 2, 4), device="cuda")
    eager = Network().cuda()
    graphed = copy.deepcopy(eager)

    def stepper(model, tokens):
        optimiser = torch.optim.AdamW(model.parameters(), capturable=True, **options)

        def step():
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, autocast, cache_enabled=False):
                loss = model(tokens)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()

        torch.manual_seed(0)
        tokens.copy_(batches[0])
        step()
        return step

    tokens = torch.empty_like(batches[0])
    for model in (eager, graphed):
        step = stepper(model, tokens)
        if model is graphed:
            step = captured(step)[0].replay
        for batch in batches[1:]:
            tokens.copy_(batch)
            step()
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_graphed_callables_give_the_same_gradients():
    eager = nn.Sequential(nn.Conv1d(2, 2, 1), nn.MaxPool1d(2), nn.Tanh()).cuda()
    sample = torch.zeros(1, 2, 6, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (sample,))
    x = torch.randn_like(sample)
    for model in (eager, graphed):
        model(x).square().sum().backward()
    assert torch.equal(graphed[0].weight.grad, eager[0].weight.grad)


@torch.library.custom_op("archfit_test::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    calls.append(x.is_cuda)
    return x + 1


calls = []


def test_the_python_of_a_custom_operator_is_not_replayed():
    x = torch.zeros(1, device="cuda")
    calls.clear()
    graph, y = captured(lambda: counted(x))
    x.fill_(2)
    graph.replay()
    assert (y.item(), calls) == (3, [True])


def test_inference_mode_and_the_generic_graph():
    layer, x = nn.Linear(2, 2).cuda(), torch.zeros(1, 1, 3, 2, device="cuda")

    def work():
        return nn.functional.scaled_dot_product_attention(layer(x), x, x)

    graph = torch.accelerator.Graph()
    with torch.inference_mode(), torch.Stream(), graph:
        y = work()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, work())


def test_a_pool_reuses_memory_and_keeps_it_until_the_graph_is_gone():
    x = torch.zeros(MIB, dtype=torch.uint8, device="cuda")
    before = torch.cuda.memory_reserved()

    def work():
        y = x
        for _ in range(20):
            y = y + 1
        return y

    graph, y = captured(work)
    peak = torch.cuda.max_memory_allocated()
    graph.replay()
    torch.cuda.empty_cache()
    assert (y[0].item(), torch.cuda.memory_reserved() - before) == (20, 2 * MIB)
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (2 * MIB, peak)
    (segment,) = torch.cuda.memory_snapshot(graph.pool())
    assert (segment["total_size"], segment["allocated_size"]) == (2 * MIB, MIB)
    del graph, y
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_graphs_that_share_a_pool_overwrite_each_other_out_of_order():
    x, pool = torch.ones(4, device="cuda"), torch.cuda.graph_pool_handle()
    first, y = captured(lambda: (x + 1) * 10, pool=pool)
    second, z = captured(lambda: x + 6, pool=pool)
    first.replay()
    second.replay()
    assert (y[0].item(), z[0].item()) == (20, 7)
    first.replay()
    assert z[0].item() == 2  # the first graph's temporary


def test_a_race_between_graphs_of_one_pool_is_not_simulated():
    x, pool = torch.ones(4, device="cuda"), torch.cuda.graph_pool_handle()
    (first, _), (second, _) = (captured(lambda: x + 1, pool=pool) for _ in "12")
    one, other = torch.cuda.Stream(), torch.cuda.Stream()
    with one:
        torch.cuda._sleep(1000)
        first.replay()
    with other:
        with pytest.raises(archfit.NotSimulatedError, match="race between CUDA graphs"):
            second.replay()
        other.wait_stream(one)
        second.replay()


def test_a_capture_runs_out_of_memory():
    with archfit.simulate("A100", memory="8MB"):
        x = torch.ones(MIB // 4, device="cuda")
        with pytest.raises(torch.OutOfMemoryError):
            captured(lambda: [x + 1 for _ in range(8)])


def test_forked_streams_are_captured_and_others_run_at_once():
    x, outside = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
    side, unrelated = torch.cuda.Stream(), torch.cuda.Stream()

    def work():
        side.wait_stream(torch.cuda.current_stream())
        with side:
            x.add_(1)
        with unrelated:
            outside.add_(1)
        torch.cuda.current_stream().wait_stream(side)

    graph, _ = captured(work)
    graph.replay()
    graph.replay()
    assert (x.item(), outside.item()) == (2, 1)


def test_a_captured_backward_pass_takes_in_the_stream_of_its_forward_pass():
    x = torch.ones(2, device="cuda", requires_grad=True)
    with torch.cuda.Stream():
        on_side = (x * x).sum()
    graph, (gradient,) = captured(lambda: torch.autograd.grad(on_side, x))
    x.detach().fill_(4)
    graph.replay()
    assert gradient.tolist() == [8, 8]
    on_default = (x * x).sum()
    with pytest.raises(RuntimeError, match="stale reference to the default stream"):
        captured(on_default.backward)


def test_external_events_time_a_replay():
    start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in "12")
    graph, _ = captured(lambda: (start.record(), torch.cuda._sleep(3_000_000), end.record()))
    graph.replay()
    end.synchronize()
    assert start.elapsed_time(end) >= 2


def test_collectives_are_replayed():
    alone = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}
    distributed.init_process_group("nccl", timeout=timedelta(minutes=1), **alone)
    x, gathered = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda")

    def work():
        distributed.all_gather([gathered], x * 2)
        return all_reduce(gathered, "sum", distributed.group.WORLD) + 1

    try:
        graph, y = captured(work)
        assert gathered.tolist() == [0, 0]
        x.fill_(3)
        graph.replay()
        assert y.tolist() == [7, 7]
    finally:
        distributed.destroy_process_group()


def test_a_graph_frees_its_process_group_through_python():
    """Only the Python object releases the GIL while gloo's threads end. Others can deadlock."""
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    x, group = torch.ones(2, device="cuda"), weakref.ref(distributed.group.WORLD)
    try:
        graph, _ = captured(lambda: distributed.all_reduce(x))
        graph.replay()
    finally:
        distributed.destroy_process_group()
    gc.collect()
    assert group() is not None
    del graph
    gc.collect()
    assert group() is None
