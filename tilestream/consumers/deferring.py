"""A correction is linear, so sums can take raw pixels and correct what they have added up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilestream.consumers.sums import Mean, Sum
from tilestream.consumers.virtual_detectors import Masks
from tilestream.core.backends import has_cuda_kernels
from tilestream.transforms.correct import Correct
from tilestream.transforms.pipeline import Pipeline


def without_correction(pipeline: Pipeline, sinks: Sequence[Any]) -> Pipeline:
    """Leave out a final `correct` if all the sinks, which are set up, can take it over.

    They then do. A subclass may look at the pixels, so it does not qualify.
    """
    if not (pipeline.steps and type(step := pipeline.steps[-1]) is Correct):
        return pipeline
    raw = replace(pipeline, steps=pipeline.steps[:-1])
    # The sinks were marked for a GPU by the corrected dtype, so the raw one must suit it too.
    if not (raw.dtype.itemsize <= 4 and has_cuda_kernels(raw.dtype) and step.is_finite):
        return pipeline
    masks = [sink for sink in sinks if type(sink) not in (Sum, Mean)]
    if not all(type(sink) is Masks and sink.can_take_over(raw.dtype) for sink in masks):
        return pipeline
    for sink in sinks:
        sink.take_over(step, raw.dtype)
    return raw
