"""Find what a change affects where its lines cannot be read: in a binary file or a submodule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.land.gate import files
from archfit.land.gate.keywords import archs_of
from archfit.land.gate.model import CodeScope
from archfit.land.gate.source_text import is_binary
from archfit.land.git import Change


def unread_scopes(
    change: Change,
    path: str,
    contents: Sequence[bytes | None],
    catalog: Catalog,
    *,
    is_claimed: bool,
) -> Iterator[tuple[str, CodeScope]]:
    """Yield what its path or URL names, with the reason. If neither does, any GPU may use it."""
    if not any(contents) and (url := next(change.submodule_urls(path), None)) is not None:
        kind, name, may_be_for_gpus = "a submodule", f"{path} {url}", True
    elif any(map(is_binary, contents)) and not path.lower().endswith(files.PICTURE_SUFFIXES):
        kind, name = "a binary file", path
        may_be_for_gpus = files.is_shared_gpu_source(path, catalog, has_device_code=False)
    else:
        return
    scopes = [scope for _, scope in files.named_scopes(name, catalog)]
    if may_be_for_gpus and not (scopes or is_claimed):
        scopes = [CodeScope(archs_of(vendor, catalog), is_guess=True) for vendor in Vendor]
    yield from ((f"is {kind}, whose changes are not read", scope) for scope in scopes)
