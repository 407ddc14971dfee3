"""The one training loop, and the device that it runs on."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lib.progress import progress

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
torch.backends.cudnn.deterministic = True


def has_bfloat16(device: str) -> bool:
    """Only where the processor computes in it; emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fast_precision(device: str = DEVICE) -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, enabled=has_bfloat16(device))


def turn(images: Tensor, way: int) -> Tensor:
    """One of the eight ways to turn and mirror a square."""
    return torch.rot90(images.flip(-1) if way >= 4 else images, way % 4, (-2, -1))


def turn_every_way(batch: Tensor) -> Tensor:
    """An eighth of a shuffled batch each way. All one way would skew batch norm's statistics."""
    return torch.cat([turn(part, way) for way, part in enumerate(batch.chunk(8))])


def minimise(
    net: nn.Module,
    loss: Callable[[Tensor], Tensor],
    batches: Sequence[Tensor],
    rate: float,
    after_step: Callable[[int, float], bool | None] = lambda step, loss: None,
    device: str = DEVICE,
) -> None:
    """AdamW on one cycle over batches of row numbers. Stops when `after_step` returns True."""
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(net.parameters(), rate, weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, max(20, len(batches)), pct_start=0.15
    )
    net.train()
    for step, rows in enumerate(progress(batches, "Training"), 1):
        with fast_precision(device):
            value = loss(rows)
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if after_step(step, value.item()):
            break
    net.eval()


def balanced_batches(weights: np.ndarray, passes: int, size: int = 32) -> Sequence[Tensor]:
    """`passes` row numbers in batches, each row as often as its weight says (to within one)."""
    count = max(size, passes - passes % size)
    marks = (np.arange(count) + float(torch.rand(()))) / count
    rows = torch.from_numpy(
        np.searchsorted(weights.cumsum() / weights.sum(), marks).clip(max=len(weights) - 1)
    )
    return rows[torch.randperm(len(rows))].split(size)
