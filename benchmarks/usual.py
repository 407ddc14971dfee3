"""The recipe that people in this field write: ImageFolder, DataLoader, PIL, float32, 224 px.

python -m benchmarks.usual train FOLDER | predict FOLDER OUT.csv WORKERS
"""

import csv
import json
import os
import sys
import time
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

EPOCHS = 3
TENSOR = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
PLAIN = transforms.Compose([transforms.Resize((224, 224)), *TENSOR])
FLIPS = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
AUGMENTED = transforms.Compose(
    [transforms.Resize((224, 224)), *FLIPS, transforms.RandomRotation(20), *TENSOR]
)


def scores(net: torch.nn.Module, images: datasets.ImageFolder, workers: int) -> list[float]:
    net.eval()
    with torch.inference_mode():
        batches = DataLoader(images, 32, num_workers=workers)
        return torch.cat([net(batch).softmax(1)[:, 1] for batch, _ in batches]).tolist()


def train(folder: Path) -> dict[str, float]:
    """Fine-tune on `train`, score `test`. The search for the best worker count is not timed."""
    import timm
    from sklearn.metrics import roc_auc_score

    images, test = (
        datasets.ImageFolder(folder / "train", AUGMENTED),
        datasets.ImageFolder(folder / "test", PLAIN),
    )

    def fit(workers: int, epochs: int, steps: int | None = None) -> tuple[torch.nn.Module, float]:
        torch.manual_seed(0)
        net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
        optimiser = torch.optim.AdamW(net.parameters(), 3e-4)
        balance = 1 / torch.tensor(images.targets).bincount()
        started = time.perf_counter()
        for _ in range(epochs):
            for batch, labels in islice(DataLoader(images, 32, True, num_workers=workers), steps):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(net(batch), labels, balance).backward()
                optimiser.step()
        return net, time.perf_counter() - started

    workers = min(range(min(8, os.cpu_count() or 1) + 1), key=lambda count: fit(count, 1, 4)[1])
    net, seconds = fit(workers, EPOCHS)
    started = time.perf_counter()
    auc = roc_auc_score(test.targets, scores(net, test, workers))
    total = seconds + time.perf_counter() - started
    return {
        "speed": EPOCHS * len(images) / seconds,
        "auc": auc,
        "seconds": total,
        "workers": workers,
    }


def predict(folder: Path, out: Path, workers: int) -> None:
    """The weights are random, which costs the same and spares the baseline loading them."""
    images = datasets.ImageFolder(folder, PLAIN)
    found = scores(models.resnet18(num_classes=2), images, workers)
    with out.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(zip((path for path, _ in images.samples), found, strict=True))


if __name__ == "__main__":
    if sys.argv[1] == "train":
        print(json.dumps(train(Path(sys.argv[2]))))
    else:
        predict(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
