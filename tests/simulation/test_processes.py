"""Child processes, process groups and `archfit simulate`."""

import gc
import weakref

import pytest
import torch
from torch import distributed

SIMULATE = ("-m", "archfit", "simulate")
RANKS = """
    import copy, torch, torch.distributed as dist

    def work(rank, store):
        torch.cuda.set_device(rank)
        dist.init_process_group(
            "nccl", init_method=store, rank=rank, world_size=2, device_id=torch.device(rank)
        )
        assert dist.get_backend() == dist.get_backend(dist.new_group([0, 1])) == "nccl"
        dist.barrier(device_ids=[rank])
        x = torch.full((2,), rank + 1.0, device="cuda")
        dist.all_reduce(x, dist.ReduceOp.AVG)
        assert (x.device.index, x.tolist()) == (rank, [1.5, 1.5])
        stacked, names = torch.empty(2, 2, device="cuda"), [None, None]
        dist.all_gather_into_tensor(stacked, x * rank, async_op=True).wait()
        dist.reduce_scatter_tensor(x, stacked)
        dist.all_gather_object(names, str(x.device))
        assert (x.tolist(), names) == ([3.0 * rank] * 2, ["cuda:0", "cuda:1"])
        uneven = [torch.empty(size, device="cuda") for size in (1, 2)]
        dist.all_gather(uneven, torch.full((rank + 1,), rank + 5.0, device="cuda"))
        received = [torch.empty(rank + 1, device="cuda") for _ in range(2)]
        dist.all_to_all(received, [each + rank for each in uneven])
        assert torch.cat(received).tolist() == [[5, 6], [6, 6, 7, 7]][rank]
        assert dist.split_group(split_ranks=[[0], [1]]).size() == 1
        dist.new_group([0, 1], pg_options=dist.ProcessGroupNCCL.Options())
        norm, rows = torch.nn.SyncBatchNorm(2, momentum=1.0).cuda(), torch.eye(2).cuda() + rank
        norm(rows).sum().backward()
        assert norm.running_mean.tolist() == [1, 1]
        try:
            dist.all_reduce(x.cpu())
        except RuntimeError as error:
            print(error)

        from torch.distributed.fsdp import fully_shard
        from torch.nn.parallel import DistributedDataParallel
        torch.manual_seed(0)
        plain, data = torch.nn.Linear(4, 4).cuda(), torch.randn(2, 3, 4)
        plain(data.cuda()).square().mean().backward()
        for view in (False, True):
            model = DistributedDataParallel(
                copy.deepcopy(plain), device_ids=[rank], gradient_as_bucket_view=view
            )
            for _ in range(3):
                model.zero_grad()
                model(data[rank]).square().mean().backward()
            torch.testing.assert_close(model.module.weight.grad, plain.weight.grad)
        sharded = fully_shard(copy.deepcopy(plain))
        sharded(data[rank].cuda()).square().mean().backward()
        torch.testing.assert_close(sharded.weight.grad.full_tensor(), plain.weight.grad)
        torch.optim.AdamW(sharded.parameters()).step()
        dist.destroy_process_group()

    if __name__ == "__main__":
        import os
        torch.multiprocessing.spawn(work, [f"file://{os.getcwd()}/store"], nprocs=2)
"""


def test_collectives_ddp_and_fsdp(python):
    done = python(*SIMULATE, "--gpu", "A100", "--devices", 2, "ranks.py", ranks=RANKS)
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("No backend type associated with device type cpu") == 2
    assert "archfit: nccl process groups ran over gloo." in done.stdout


def test_children_inherit_the_simulation_while_it_lasts(python, tmp_path):
    script = """
        import os, subprocess, sys, torch, archfit

        def child(x, queue):
            queue.put((torch.cuda.get_device_name(), str(x.device), x.sum().item()))

        def forked():
            try:
                torch.ones(1, device="cuda")
            except RuntimeError as error:
                print(error, flush=True)

        ASK = "import builtins, torch; print(torch.cuda.device_count(), builtins.theirs)"
        if __name__ == "__main__":
            with archfit.simulate("MI300X", devices=2):
                context = torch.multiprocessing.get_context("spawn")
                queue, x = context.SimpleQueue(), torch.ones(3, device="cuda:1")
                for process in (
                    context.Process(target=child, args=(x, queue)),
                    torch.multiprocessing.get_context("fork").Process(target=forked),
                ):
                    process.start()
                    process.join()
                print(queue.get(), flush=True)
                subprocess.run([sys.executable, "-c", ASK], env=os.environ | {"PYTHONPATH": "."})
            subprocess.run([sys.executable, "-c", ASK])
    """
    own = "import builtins; builtins.theirs = 'kept'"
    done = python(
        "script.py", variables={"PYTHONPATH": str(tmp_path)}, script=script, sitecustomize=own
    )
    assert "Cannot re-initialize CUDA in forked subprocess" in done.stdout
    assert done.stdout.splitlines()[-3:] == [
        "('AMD Instinct MI300X', 'cuda:1', 3.0)",
        "2 kept",
        "0 kept",
    ]


def test_a_script_runs_once_for_each_gpu_with_its_own_arguments(python):
    script = "import sys, torch; print(torch.cuda.get_device_name(), sys.argv[1:]); sys.exit(7)"
    done = python(*SIMULATE, "--gpu", "T4", "--gpu", "L4", "-m", "show", "--gpu", "-h", show=script)
    assert done.returncode == 7
    assert done.stdout.splitlines()[1::2] == [
        "Tesla T4 ['--gpu', '-h']",
        "NVIDIA L4 ['--gpu', '-h']",
    ]


def test_catching_the_not_simulated_error_does_not_hide_it(python):
    script = "import torch\ntry: torch.cuda.temperature()\nexcept Exception: pass"
    done = python(*SIMULATE, "--gpu", "A100", "heat.py", heat=script)
    assert done.returncode == 3
    assert done.stdout == "archfit: heat.py:2: Reading a GPU's sensors cannot be simulated.\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("x.py", "Name a GPU with --gpu"),
        ("--gpu A100", "Give a script"),
        ("--gpu A100 python x.py", "Leave out the interpreter"),
        ("--gpu A100 --device 2 x.py", "No such option"),
        ("--gpu A1OO x.py", "A1OO"),
        ("--gpu sm_190 x.py", "The hardware data lacks sm_190"),
        ("--gpu A100 --devices 0 x.py", "not a valid number of devices"),
        ("--gpu A100 --memory 24 x.py", "means 24 bytes"),
        ("--gpu A100 --memory lots x.py", "such as 24GB"),
    ],
)
def test_bad_usage(python, arguments, words):
    done = python(*SIMULATE, *arguments.split(), x="print('ran')")
    assert (done.returncode, words in done.stdout, "Traceback" in done.stdout) == (2, True, False)


def test_ddp_is_not_the_last_to_hold_its_process_group(a100):
    """Only the Python object releases the GIL while gloo's threads end. Others can deadlock."""
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda())
    finally:
        distributed.destroy_process_group()
    group, holders = weakref.ref(model.process_group), [model.logger, model.reducer]
    del model
    while holders:
        gc.collect()
        assert group() is not None
        holders.pop()
    assert group() is None
