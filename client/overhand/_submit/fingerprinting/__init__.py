"""What each stage's tasks can depend on, apart from their input."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from overhand._submit.bundling import build_bundle
from overhand._submit.inputs import Listing
from overhand._submit.settings import PreparedStep
from overhand_core.plan.graph import Stage


def with_fingerprints(
    stages: Sequence[Stage],
    steps: Sequence[PreparedStep],
    listing: Listing,
    outputs: Sequence[str],
    is_inline: bool,
) -> tuple[Stage, ...]:
    """`outputs` are the client's paths."""
    bundle = build_bundle([step.code for step in steps], listing.definitions())
    whole = hashlib.sha256(
        replace(bundle, seeds=bundle.seeds if bundle.is_seeded else {}).to_bytes()
    )
    whole.update(repr([step.settings for step in steps]).encode())
    for path in (path for step in steps for path in step.side_files.values()):
        whole.update(path.read_bytes())
    return tuple(
        replace(one, fingerprint={"the code": whole.hexdigest(), "the steps": repr(one.steps)})
        for one in stages
    )
