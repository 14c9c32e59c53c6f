"""Pickling for a spawned process."""

import pickle

import torch

from course_utils.diagnose._isolation import pickling


def test_code_travels_to_a_spawned_worker_and_only_shared_or_large_tensors_are_shared():
    small, large, shared = torch.zeros(3), torch.zeros(2**18), torch.zeros(3).share_memory_()
    add_one, received = pickle.loads(pickling.dumps_with_code((lambda x: x.add_(1), [small, large, shared])))
    assert [add_one(tensor)[0] for tensor in received] == [1, 1, 1]
    assert all((tensor == 1).all() for tensor in received)
    assert [tensor[0] for tensor in (small, large, shared)] == [0, 1, 1]
