"""The checks. Each returns its findings, which are none if it saw its rule hold, or raises `Skip`."""

from collections.abc import Callable
from functools import partial

from .._record import Record
from .._report import Finding
from . import (
    augmentation,
    collating,
    coverage,
    geometry,
    images,
    indices,
    labels,
    masks,
    memory,
    model_input,
    one_draw,
    order,
    padding,
    spawning,
    splits,
    stale_workers,
    stored_data,
    transform,
    values,
    workers,
)

# Plain functions of a `Record`, which run in the caller's process. Those that share a code are joined.
RELATIONS: list[tuple[str, Callable[[Record], list[Finding]]]] = [
    ("shared-handle", workers.check_handles),
    ("read-fails", stored_data.check_rereading),
    ("data-changed", stored_data.check_changes),
    ("lost-changes", workers.check_lost_changes),
    ("shared-objects", stored_data.check_overwriting),
    ("shared-objects", transform.check_edits),
    ("repeated-randomness", workers.check_randomness),
    ("repeated-stream", workers.check_stream),
    ("samples-unseen", coverage.check_unseen),
    ("samples-repeated", coverage.check_repeats),
    ("wrong-length", coverage.check_length),
    ("samples-replaced", indices.check),
    ("sampler-weights", order.check_weights),
    ("not-shuffled", order.check_shuffled),
    ("same-order", order.check_epochs),
    ("one-class-batches", order.check_batches),
    ("augmentation-off", augmentation.check_training),
    ("random-evaluation", augmentation.check_evaluation),
    ("one-draw", one_draw.check_transform),
    ("types-lost", transform.check_types),
    ("split-overlap", splits.check_overlap),
    ("shared-transform", splits.check_transform),
    ("split-mismatch", splits.check_preparation),
    ("value-range", values.check_range),
    ("not-finite", values.check_finite),
    ("channels-reversed", images.check_channels),
    ("pixels-scrambled", images.check_layout),
    ("equal-pictures", images.check_copies),
    ("size-swapped", images.check_size),
    ("labels-mismatched", labels.check_pairing),
    ("conflicting-labels", labels.check_conflicts),
    ("mask-values", masks.check),
    ("padding-class", padding.check),
    ("model-mismatch", model_input.check),
    *((code, partial(geometry.check, code)) for code in geometry.CODES),
]
# The codes that are also judged on the validation loader's record.
OF_VALIDATION = {
    *("samples-unseen", "samples-repeated", "wrong-length", "samples-replaced", "random-evaluation"),
    *("data-changed", "value-range", "not-finite", "size-swapped", "labels-mismatched", "mask-values"),
    *("padding-class", "pixels-scrambled", "repeated-stream", "model-mismatch"),
}
# These run the user's code again, so they are given the `Session` as well as the record, in the sandbox.
EXPERIMENTS = [
    ("one-draw", one_draw.check_reading),
    ("one-draw", one_draw.check_collating),
    ("collate-mismatch", collating.check),
    ("memory-growth", memory.check),
]
# These start workers on a fresh copy of the loader: one at once, and one that changes it after the record.
EARLY_TRIALS = {"spawn-fails": spawning.check}
WORKER_TRIALS = {"stale-workers": stale_workers.check}
