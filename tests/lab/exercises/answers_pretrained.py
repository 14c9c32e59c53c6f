import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2


def pipeline(side=lambda size, share: int(size / share), scale=True, crop=v2.CenterCrop, **fixed):
    def make(config):
        config = config | fixed
        size = config["input_size"][1]
        resize = v2.Resize(side(size, config["crop_pct"]), v2.InterpolationMode(config["interpolation"]))
        to_float = v2.ToDtype(torch.float32, scale=scale)
        normalise = v2.Normalize(config["mean"], config["std"])
        return v2.Compose([v2.ToImage(), resize, crop(size), to_float, normalise])

    return make


def extractor(training=False, gradients=False, join=torch.cat, passes=1):
    def extract(backbone, loader, device):
        batches = list(loader)
        with torch.set_grad_enabled(gradients):
            rows = join([backbone.train(training)(inputs.to(device)) for inputs, _ in batches])
        return rows.cpu(), torch.cat([labels for _, labels in (batches if passes == 1 else loader)])

    return extract


def server(convert=lambda frame: frame[..., [2, 1, 0]], batch=True, training=False, named=True):
    @torch.inference_mode()
    def predict(frame, model, preprocess, classes):
        inputs = preprocess(Image.fromarray(convert(frame)))
        index = model.train(training)(inputs.unsqueeze(0) if batch else inputs).argmax().item()
        return classes[index] if named else index

    return predict


def swaps_in_place(frame):
    frame[:] = frame[..., ::-1].copy()
    return frame


def undoer(finish, shape=(1, 3, 1, 1)):
    def undo(batch, config):
        mean, std = (torch.tensor(config[key]).view(shape) for key in ("mean", "std"))
        return finish(255 * torch.addcmul(mean, batch, std))

    return undo


ANSWERS = {
    "pretrained-preprocess": (
        pipeline(),
        {
            "scale=True": pipeline(scale=False),
            "not normalised": pipeline(mean=[0], std=[1]),
            "ImageNet's mean": pipeline(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
            "interpolation is bilinear": pipeline(interpolation="bilinear"),
            "interpolation is bicubic": pipeline(interpolation="bicubic"),
            "crop_pct is not used": pipeline(crop_pct=1),
            "Round down": pipeline(side=lambda size, share: round(size / share)),
            "squashes": pipeline(side=lambda size, share: 2 * [int(size / share)]),
            "Take the size": pipeline(input_size=(3, 224, 224)),
            "never random": pipeline(crop=v2.RandomCrop),
            "Convert the image before": lambda config: v2.Normalize(config["mean"], config["std"]),
        },
    ),
    "pretrained-features": (
        extractor(),
        {
            "training mode": extractor(training=True),
            "no_grad": extractor(gradients=True),
            "torch.cat": extractor(join=torch.stack),
            "one pass": extractor(passes=2),
        },
    ),
    "pretrained-serve": (
        server(),
        {
            "still in OpenCV's order": server(np.copy),
            "the rows": server(lambda frame: frame[::-1]),
            "the columns": server(lambda frame: frame[:, ::-1]),
            "frame has changed": server(swaps_in_place),
            "takes a batch": server(batch=False),
            "training mode": server(training=True),
            "name of the class": server(named=False),
            "takes a PIL image": lambda frame, model, preprocess, classes: preprocess(frame),
        },
    ),
    "pretrained-undo": (
        undoer(lambda values: (values + 0.5).clip(0, 255).byte()),
        {
            "Return torch.uint8": undoer(torch.round),
            "off by one": undoer(lambda values: values.clip(0, 255).byte()),
            "shape (3, 1, 1)": undoer(lambda values: values.round().clip(0, 255).byte(), shape=(3,)),
            "wrap round": undoer(lambda values: values.round().long().byte()),
        },
    ),
}
