import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import course_utils as cu
from course_utils._core.tree import leaves


def test_a_sample_has_the_form_and_types_of_the_data():
    data = {
        "mask": tv_tensors.Mask(torch.arange(8).view(2, 2, 2)),
        "points": tv_tensors.KeyPoints(torch.ones(2, 3, 2), canvas_size=(2, 2)),
        "box": tv_tensors.BoundingBoxes(torch.ones(2, 4), format="XYWH", canvas_size=(2, 2)),
        "more": (np.eye(2), [4, 5], ["", "é\0"], [Path("a"), Path("b")], np.array(["x", "yy"], dtype=object)),
    }
    sample = pickle.loads(pickle.dumps(cu.InMemoryDataset(data)))[-1]
    assert type(sample["mask"]) is tv_tensors.Mask and sample["mask"].tolist() == [[4, 5], [6, 7]]
    assert sample["points"].canvas_size == (2, 2) and sample["box"].shape == (1, 4)
    assert sample["more"][0].tolist() == [0, 1]
    assert sample["more"][1:] == (5, "é\0", "b", "yy")


@pytest.mark.parametrize("data", [torch.zeros(3, 2), np.zeros((3, 2)), torch.zeros(3)])
def test_neither_a_transform_nor_a_caller_can_change_what_is_stored(data):
    def edit(sample):
        sample["x"] += 1
        return sample

    dataset = cu.InMemoryDataset({"x": data}, transform=edit)
    edit(dataset[0])
    assert (dataset[0]["x"] == 1).all() and (data == 0).all()


def test_a_structured_row_is_a_copy_too():
    data = np.zeros(2, dtype=[("a", "f4")])
    cu.InMemoryDataset(data)[0]["a"] = 1
    assert data["a"].tolist() == [0, 0]


def test_the_data_is_not_copied(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (4, 3))
    arrays = (np.zeros((4, 3)), torch.zeros(4, 3), mapped)
    dataset = cu.InMemoryDataset(arrays)
    for array in arrays:
        array[1] = 7
    assert [row.tolist() for row in dataset[1]] == [[7] * 3] * 3
    assert type(dataset[1][2]) is np.ndarray


def test_no_python_object_is_kept_for_each_sample():
    dataset = cu.InMemoryDataset(([f"{i}.jpg" for i in range(5000)], list(range(5000))))
    held = [vars(column) if hasattr(column, "__dict__") else column for _, column in leaves(dataset._columns)]
    assert len(list(leaves(held))) + len(gc.get_referents(*held)) < 10
    # The garbage collector does not look inside an array of objects.
    arrays = [leaf for _, leaf in leaves(held) if isinstance(leaf, np.ndarray)]
    assert arrays and not any(array.dtype.hasobject for array in arrays)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": np.zeros(3), "b": ["x"]}, r"data\['a'\] has 3, data\['b'\] has 1"),
        ((), "at least one"),
        ((np.zeros(3), "abc"), r"data\[1\] must be an array"),
        (torch.tensor(1), "single number"),
        ([torch.zeros(2), torch.zeros(2)], "torch.stack"),
        (["a", 1], "only strings"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cu.InMemoryDataset(data)


def test_indices():
    dataset = cu.InMemoryDataset(["a", "b"])
    assert list(dataset) == ["a", "b"] and dataset[torch.tensor(1)] == "b"
    with pytest.raises(IndexError, match="-3"):
        dataset[-3]
    with pytest.raises(TypeError, match=r"\(0, 1.5\)"):
        dataset[0, 1.5]
