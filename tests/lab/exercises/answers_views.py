import torch


def eraser(pick):
    def erased(array, index, top, left, size):
        image = pick(array, index)
        image[:, top : top + size, left : left + size] = 0
        return image

    return erased


def copied(array, index):
    return torch.tensor(array[index])


def swapper(hold):
    def swap(tensor, i, j):
        tensor[i], tensor[j] = hold(tensor[j]), hold(tensor[i])

    return swap


def swaps_by_sums(tensor, i, j):
    tensor[i] += tensor[j]
    tensor[j] = tensor[i] - tensor[j]
    tensor[i] -= tensor[j]


def swaps_a_cell(tensor, i, j):
    tensor[i, j] = tensor[j, i]


def erases_channels(array, index, top, left, size):
    image = torch.tensor(array[index])
    image[top : top + size, left : left + size] = 0
    return image


def cropper(finish, start=lambda store, index: store[index]):
    return lambda store, index, top, left, size, gain: finish(
        start(store, index)[:, top : top + size, left : left + size], gain
    )


def detector(same, snapshot=torch.clone):
    def changes(dataset, stored):
        before = snapshot(stored)
        for index in range(len(dataset)):
            dataset[index]
        return not same(before, stored)

    return changes


ANSWERS = {
    "views-sharing": (
        lambda: ["h", "F", "c", "a"],
        {"again at b": lambda: "abcfh", "float32 already": lambda: "afh", "NumPy": lambda: "acefh"},
    ),
    "views-erase": (
        eraser(copied),
        {
            "channels come first": erases_channels,
            "stored uint8": eraser(lambda array, index: torch.from_numpy(array[index]).contiguous()),
            "stored float32": eraser(lambda array, index: torch.from_numpy(array[index]).float()),
            "the lesson's 32": lambda array, index, top, left, _: eraser(copied)(array, index, top, left, 32),
            "the lesson's 128": eraser(lambda array, index: copied(array, index).view(3, 128, 128)),
            "all the samples": eraser(lambda array, index: torch.tensor(array)[index]),
        },
    ),
    "views-swap": (
        swapper(torch.clone),
        {
            "overwritten": swapper(lambda row: row),
            "unchanged": lambda tensor, i, j: tensor[[j, i]],
            "with itself": swaps_by_sums,
            "one cell": swaps_a_cell,
        },
    ),
    "views-cheap-crop": (
        cropper(lambda crop, gain: crop.clone().mul_(gain)),
        {
            "unclamped": cropper(lambda crop, gain: (crop * gain).clamp_(0, 1)),
            "channels come first": lambda store, i, top, left, n, gain: (
                store[i][top : top + n, left : left + n] * gain
            ),
            "the lesson's 64": lambda store, i, top, left, _, gain: (
                store[i, :, top : top + 64, left : left + 64] * gain
            ),
            "store changed": cropper(torch.Tensor.mul_),
            "Crop first": cropper(
                torch.Tensor.mul_, lambda store, i: torch.from_numpy(store[i].numpy().copy())
            ),
            "copied twice": cropper(lambda crop, gain: crop.clone() * gain),
            "larger than the crop": cropper(torch.Tensor.mul_, lambda store, index: store[index].clone()),
        },
    ),
    "views-detector": (
        detector(lambda a, b: a.numpy().tobytes() == b.numpy().tobytes()),
        {
            "filled in": detector(lambda a, b: torch.equal(a.nan_to_num(), b.nan_to_num())),
            "wrong way round": detector(lambda a, b: not torch.equal(a, b)),
            "through NumPy": detector(lambda version, x: version == x._version, lambda x: x._version),
            "real copy": detector(torch.equal, torch.detach),
            "NaN": detector(torch.equal),
            "tiny": detector(lambda a, b: torch.allclose(a, b, equal_nan=True)),
        },
    ),
}
