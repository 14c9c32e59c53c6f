"""The walk and the tracer recognise this package by paths that are written out as strings."""

from cases import Rows, index_of

import course_utils as cu
from course_utils._core.fingerprints import digest
from course_utils._core.introspection import is_library
from course_utils._core.state import roots
from course_utils.diagnose.auditing._tracing import ReadTracer


def test_this_package_counts_as_a_library_and_the_users_code_does_not():
    assert is_library(cu.augment.Pad(1)) and is_library(cu.collate)
    assert not is_library(Rows(index_of)) and not is_library(index_of)


def test_the_tracer_follows_the_dataset_but_not_the_audits_own_code():
    dataset = Rows(lambda self, i: self.labels[i], labels=list(range(40)))
    tracer = ReadTracer(roots(dataset=dataset))
    with tracer.tracing():
        digest(dataset[7])
    assert list(tracer.keys) == [7]
    assert "labels" in tracer.used_names
    assert "snapshot" in digest.__code__.co_names and "snapshot" not in tracer.used_names
