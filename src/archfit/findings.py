"""Verdicts, findings, fixes and exit codes, which every command shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from typing import TYPE_CHECKING

_UNCHECKED = "not checked against your other packages"


class StrEnum(str, Enum):
    """An enum whose members compare and print as their text."""

    def __str__(self) -> str:
        return str(self.value)

    def __reduce_ex__(self, protocol: object) -> tuple[type[StrEnum], tuple[str]]:
        """Pickle by value. Python 3.11.0 to 3.11.3 use getattr, which the cache refuses to load."""
        return type(self), (self.value,)


class Verdict(StrEnum):
    """The answer for one package on one machine."""

    NATIVE = "native"
    JIT = "jit"
    PARTIAL = "partial"
    UNSUPPORTED = "unsupported"
    NO_GPU_CODE = "no-gpu-code"
    UNKNOWN = "unknown"


class Severity(StrEnum):
    """How much a finding matters, from most to least."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Cause(StrEnum):
    """The stable name for what a finding is about, such as ``driver-too-old``."""

    ARCH_MISSING = "arch-missing"
    DRIVER_TOO_OLD = "driver-too-old"
    DRIVER_DROPPED_GPU = "driver-dropped-gpu"
    PTX_TOO_NEW = "ptx-too-new"
    ASSEMBLER_TOO_OLD = "assembler-too-old"
    TOOLKIT_DROPPED_ARCH = "toolkit-dropped-arch"
    ASSEMBLER_TOO_NEW = "assembler-too-new"
    COMPILER_MISSING = "compiler-missing"
    HOST_COMPILER = "host-compiler"
    SETTING_IGNORED = "setting-ignored"
    SETTING_CONFLICT = "setting-conflict"
    COMPILE_ERROR = "compile-error"
    COMPILER_WARNING = "compiler-warning"
    FEATURE_UNSUPPORTED = "feature-unsupported"
    SHARED_MEMORY = "shared-memory"
    BLAS_UNSUPPORTED = "blas-unsupported"
    CPU_ONLY_BUILD = "cpu-only-build"
    WRONG_VENDOR_BUILD = "wrong-vendor-build"
    WRONG_PLATFORM = "wrong-platform"
    RUNTIME_MISMATCH = "runtime-mismatch"
    TORCH_ABI_MISMATCH = "torch-abi-mismatch"
    PACKAGE_CONFLICT = "package-conflict"
    REQUIREMENTS_CONFLICT = "requirements-conflict"
    WRONG_DEVICE = "wrong-device"
    DRIVER_LIBRARY_MISMATCH = "driver-library-mismatch"
    LIBRARY_MISSING = "library-missing"
    GPU_NOT_VISIBLE = "gpu-not-visible"
    OPEN_MODULE_NEEDED = "open-module-needed"
    MEMORY_ERROR = "memory-error"
    DATA_RACE = "data-race"
    BARRIER_DIVERGENCE = "barrier-divergence"
    LAUNCH_LIMIT = "launch-limit"
    ASSERTION_FAILED = "assertion-failed"
    ARCH_UNASKED = "arch-unasked"
    FORBIDDEN_FILE = "forbidden-file"
    OVER_BUDGET = "over-budget"
    BUILD_MISSING = "build-missing"
    BUILD_FAILED = "build-failed"
    NO_SIGNAL = "no-signal"
    NOT_COMPATIBILITY = "not-compatibility"
    UNREADABLE_FILE = "unreadable-file"
    MISSING_FACT = "missing-fact"


class FixKind(StrEnum):
    """What a fix asks the user to do."""

    INSTALL = "install"  # run pip, uv or conda
    SYSTEM = "system"  # install or upgrade something by hand, such as the driver
    SETTING = "setting"  # set a variable, an option, or a key in a file
    COMMAND = "command"  # run any other command
    ADVICE = "advice"  # follow a sentence


class Fix(str):
    """One way to solve a finding. It is also a string, which reads ``command  # remark``.

    Attributes:
        kind: What the user is asked to do.
        command: What to type, or a sentence for the kinds ``SYSTEM`` and ``ADVICE``.
        remark: A short explanation, which may be empty.
        interpreter: The Python whose environment it changes. None means the active one.
        shell: The shell that it is quoted for. None means the active one.
    """

    kind: FixKind
    command: str
    remark: str
    interpreter: str | None
    shell: str | None

    def __new__(
        cls,
        kind: FixKind,
        command: str,
        remark: str = "",
        interpreter: str | None = None,
        shell: str | None = None,
    ) -> Fix:
        fix = super().__new__(cls, f"{command}  # {remark}" if remark else command)
        fix.kind, fix.command, fix.remark = kind, command, remark
        fix.interpreter, fix.shell = interpreter, shell
        return fix

    def __reduce__(self) -> tuple[type[Fix], tuple[object, ...]]:
        return type(self), (self.kind, self.command, self.remark, self.interpreter, self.shell)

    @classmethod
    def install(
        cls,
        command: str,
        remark: str = "",
        interpreter: str | None = None,
        shell: str | None = None,
    ) -> Fix:
        return cls(FixKind.INSTALL, command, remark, interpreter, shell)

    @classmethod
    def system(cls, sentence: str, remark: str = "") -> Fix:
        return cls(FixKind.SYSTEM, sentence, remark)

    @classmethod
    def setting(cls, assignment: str, remark: str = "", shell: str | None = None) -> Fix:
        return cls(FixKind.SETTING, assignment, remark, None, shell)

    @classmethod
    def run(cls, command: str, remark: str = "") -> Fix:
        return cls(FixKind.COMMAND, command, remark)

    @classmethod
    def advice(cls, sentence: str) -> Fix:
        return cls(FixKind.ADVICE, sentence)

    def with_remark(self, remark: str) -> Fix:
        return type(self)(self.kind, self.command, remark, self.interpreter, self.shell)

    def unchecked(self) -> Fix:
        """Return the fix with a remark that archfit has not checked what it installs."""
        if _UNCHECKED in self.remark:
            return self
        return self.with_remark("; ".join(filter(None, (self.remark, _UNCHECKED))))


class SharedFix(Fix):
    """A fix that installs nothing itself, but answers the findings of several packages."""


@dataclass(frozen=True)
class Finding:
    """One problem or note, with its evidence and its fixes.

    Attributes:
        cause: The stable name for the kind of problem.
        severity: Whether it is an error, a warning or a note.
        message: One sentence for people. Its wording may change between releases.
        evidence: The facts that it rests on.
        fixes: The ways to solve it, best first.
        file: The file that it is about, if any.
        feature: The feature that is affected, if ordinary use is not.
    """

    cause: Cause
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    file: str | None = None
    feature: str | None = field(default=None, kw_only=True)

    @property
    def has_shared_fix(self) -> bool:
        """Whether the best fix installs something, and so may solve other packages' findings."""
        kinds = (FixKind.INSTALL, FixKind.SYSTEM)
        return any(fix.kind in kinds or isinstance(fix, SharedFix) for fix in self.fixes[:1])

    def limited_to(self, feature: str) -> Finding:
        """Return the finding as a warning that only ``feature`` is affected.

        A finding that already names a feature is returned unchanged.
        """
        if self.feature or self.severity is Severity.INFO:
            return self
        message = f"{self.message.removesuffix('.')}; this matters only for {feature}."
        return replace(self, severity=Severity.WARNING, message=message, feature=feature)

    def as_note(self, feature: str) -> Finding:
        """Return the finding as a note, for a feature that few programs use."""
        return replace(self.limited_to(feature), severity=Severity.INFO, fixes=())


class ExitCode(IntEnum):
    """The exit codes that all commands share."""

    OK = 0
    FAULT = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70


class Outcome:
    """The base of a command's result. It is truthy if the command would exit with 0."""

    if TYPE_CHECKING:

        @property
        def findings(self) -> Sequence[Finding]: ...

    @property
    def ok(self) -> bool:
        """Whether the command would exit with 0."""
        return self.exit_code() == ExitCode.OK

    def __bool__(self) -> bool:
        return self.ok

    def exit_code(self, *, strict: bool = False) -> int:
        """Return the command's exit code. With ``strict``, a warning counts as an error."""
        return exit_code_of(self.findings, strict=strict)


def exit_code_of(findings: Sequence[Finding], *, strict: bool, in_doubt: bool | None = None) -> int:
    """Return 1 for an error, 3 if something is unknown, and otherwise 0.

    Unless ``in_doubt`` is given, a missing fact or an unreadable file makes the answer unknown.
    """
    failing = (Severity.ERROR, Severity.WARNING) if strict else (Severity.ERROR,)
    if any(finding.severity in failing for finding in findings):
        return int(ExitCode.FAULT)
    if in_doubt is None:
        in_doubt = any(f.cause in (Cause.MISSING_FACT, Cause.UNREADABLE_FILE) for f in findings)
    return int(ExitCode.UNKNOWN if in_doubt else ExitCode.OK)
