import torch

ANSWERS = {
    "start-channels-last": (
        lambda image: torch.stack(list(image), -1),
        {
            "nine grey cats": lambda image: image.reshape(300, 451, 3),
            "opposite move": lambda image: image.permute(2, 0, 1),
            "any size": lambda image: image.permute(1, 2, 0) if image.shape[1] == 300 else image,
            "the cat's 300 × 451": lambda image: image.permute(1, 2, 0).reshape(300, 451, 3),
            "height and width": lambda image: image.transpose(0, 2),
            "should be a tensor": lambda image: image.permute(1, 2, 0).numpy(),
        },
    ),
}
