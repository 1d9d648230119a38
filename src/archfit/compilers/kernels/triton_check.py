"""Compile a Triton kernel's configurations for each GPU, and say which do not fit."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from archfit.compilers.kernels import diagnostics, resources
from archfit.compilers.kernels.compile import COMPILE_SECONDS
from archfit.compilers.kernels.fork_pool import Crash, in_children
from archfit.compilers.kernels.log_parser import Message, read_messages
from archfit.compilers.kernels.model import Compilation, KernelFinding, Output
from archfit.compilers.kernels.source import KernelSource
from archfit.compilers.kernels.triton_launch import Compiled, Launch
from archfit.compilers.model import ToolchainPlan
from archfit.compilers.plan import plan_triton
from archfit.compilers.target_support import CompileTarget
from archfit.compilers.toolbox import Toolbox
from archfit.compilers.triton_installation import forget_assemblers, triton_target
from archfit.findings import Cause, Fix, Severity
from archfit.hardware.model import Vendor
from archfit.machines.model import Machine

Config = dict[str, object]

_USE_SMALLER_BLOCKS = Fix.advice("Lower num_stages or the block sizes for that GPU")


def check_triton(
    launch: Launch, configs: Sequence[Config] | None, machines: Sequence[Machine], toolbox: Toolbox
) -> Compilation:
    """Compile each configuration for each GPU, and collect the outputs and findings.

    With no ``configs``, those of the kernel's autotuner are used. The autotuner skips
    configurations that do not fit, so those are only warnings while another one fits.
    """
    is_tuned = configs is None and bool(launch.tuned)
    configs = configs or launch.tuned or [{}]
    for config in configs:
        launch.check(config)
    # Each GPU has its own process, so it can have its own settings.
    plans = {CompileTarget(m, triton_target(m.gpu)): plan_triton([m], toolbox) for m in machines}
    findings = [
        diagnostics.for_gpu(f, need) for need, p in plans.items() for f in p.as_things_stand
    ]
    failing = {gpu for f in findings if f.severity is Severity.ERROR for gpu in f.gpus}
    usable = {need: plan for need, plan in plans.items() if diagnostics.label(need) not in failing}
    batches = [
        [partial(_compile, launch, n, c, plan) for c in configs] for n, plan in usable.items()
    ]
    outputs = []
    for (need, plan), results in zip(
        usable.items(), in_children(batches, COMPILE_SECONDS), strict=True
    ):
        gpu_findings = []
        for config, (result, log) in zip(configs, results, strict=True):
            if isinstance(result, Compiled):
                outputs.append(output := _output(launch, need, plan, config, result))
                gpu_findings += [_with_config(f, config) for f in _limits(output, need, result)]
            else:
                gpu_findings.append(
                    _with_config(compile_failure(launch, need, result, log), config)
                )
        findings += _relaxed_for_autotuner(gpu_findings, len(configs)) if is_tuned else gpu_findings
    findings += _guessed_sizes(launch)
    labels = tuple(map(diagnostics.label, plans))
    return Compilation(gpus=labels, outputs=tuple(outputs), findings=diagnostics.merged(findings))


def _compile(
    launch: Launch, need: CompileTarget, config: Config, plan: ToolchainPlan
) -> Compiled | Message:
    with applied_settings(plan):
        try:
            return launch.compile(need.gpu, config)
        except Exception as error:  # a kernel's source can raise anything
            return launch.explain(error)


@contextmanager
def applied_settings(plan: ToolchainPlan) -> Iterator[None]:
    """Apply the plan's variables to this process, and restore the old values afterwards."""
    before = {setting.name: os.environ.get(setting.name) for setting in plan.settings}
    os.environ.update({setting.name: setting.value for setting in plan.settings})
    forget_assemblers()
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        forget_assemblers()


def _output(
    launch: Launch, need: CompileTarget, plan: ToolchainPlan, config: Config, compiled: Compiled
) -> Output:
    if need.gpu.vendor is Vendor.NVIDIA:
        kernel = resources.from_triton_cubin(compiled.image, launch.name)
    else:
        kernel = next(resources.from_code_object(compiled.image))
    tool = plan.uses[0].chosen if plan.uses else None
    return Output(
        gpu=diagnostics.label(need),
        arch=need.gpu.arch,
        target=need.target,
        compiler=(plan.uses[0].user if plan.uses else "Triton") + (f" with {tool}" if tool else ""),
        compiler_path=tool.path if tool else "",
        kernels=(replace(kernel, shared_memory=compiled.shared_memory),),
        shared_memory_limit=diagnostics.shared_memory_limit(need),
        image=compiled.image,
        config=config,
    )


def _limits(output: Output, need: CompileTarget, compiled: Compiled) -> Iterator[KernelFinding]:
    (kernel,) = output.kernels
    yield from diagnostics.shared_memory_findings(kernel, need, _USE_SMALLER_BLOCKS)
    columns = compiled.tensor_memory_columns
    if need.gpu.facts and columns > (limit := need.gpu.facts.tensor_memory_columns):
        message = (
            f"{kernel.name} needs {columns} columns of tensor memory, and a block has {limit}."
        )
        yield KernelFinding(
            Cause.SHARED_MEMORY,
            Severity.ERROR,
            message,
            (),
            (_USE_SMALLER_BLOCKS,),
            gpus=(output.gpu,),
            kernel=kernel.name,
        )


def compile_failure(
    launch: Launch, need: CompileTarget, result: Message | Crash, log: str
) -> KernelFinding:
    """Return the finding for a failed compilation.

    Triton's passes and ptxas print the reason and raise only a generic error, so the log is read.
    """
    message = Message(True, f"Triton {result.description}") if isinstance(result, Crash) else result
    if message.line is None and (
        printed := next((m for m in read_messages(log) if m.is_error), None)
    ):
        is_own = printed.file == launch.file
        text = f"{message.text}: {printed.text}" if isinstance(result, Crash) else printed.text
        message = Message(True, text, line=printed.line if is_own else None)
    source = KernelSource("".join(linecache.getlines(launch.file)), launch.file, "")
    finding = diagnostics.from_message(message, source, need)
    fixes = (Fix.advice("Leave that GPU out, or give it other code"),) if finding.fixes else ()
    return replace(finding, kernel=launch.name, fixes=fixes)


def _with_config(finding: KernelFinding, config: Config) -> KernelFinding:
    words = ", ".join(f"{name}={value}" for name, value in config.items())
    message = f"{finding.message.removesuffix('.')}, with {words}." if words else finding.message
    return replace(finding, message=message, config=config)


def _relaxed_for_autotuner(
    findings: Sequence[KernelFinding], count: int
) -> Iterator[KernelFinding]:
    """Turn shared memory errors into warnings, if the autotuner has another configuration."""
    failed = {str(f.config) for f in findings if f.severity is Severity.ERROR}
    for finding in findings:
        if finding.cause is Cause.SHARED_MEMORY and len(failed) < count:
            skipped = ("The autotuner skips it, and others fit.",)
            finding = replace(finding, severity=Severity.WARNING, evidence=skipped)
        yield finding


def _guessed_sizes(launch: Launch) -> Iterator[KernelFinding]:
    """Yield a warning if sizes were given only as types.

    Triton pipelines loads only along a stride that it knows to be 1, and pipelining needs more
    shared memory.
    """
    if launch.guessed_sizes:
        message = (
            f"Only types were given for {', '.join(launch.guessed_sizes)}; a real launch may need "
            "more shared memory, since Triton specialises on their values."
        )
        fixes = (Fix.advice("Give example values, especially for each stride that is 1"),)
        yield KernelFinding(
            Cause.MISSING_FACT, Severity.WARNING, message, (), fixes, kernel=launch.name
        )
