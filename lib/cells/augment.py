"""What differs between labs, drawn at random for training."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lib.cells.sampling import positions, weighted_mean


def noise(batch: Tensor, *shape: int) -> Tensor:
    """Standard normal numbers of this shape for each picture."""
    return torch.randn(len(batch), *shape).to(batch.device)


def turned(pixels: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Views and their masks, mirrored or not, at any angle, a little shifted and stretched."""
    angle = 7 * torch.rand(len(pixels)).to(pixels.device)
    cos, sin, mirror = angle.cos(), angle.sin(), noise(pixels).sign()
    turn = torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(-1, 2, 2)
    stretch = (0.06 * noise(pixels, 1, 1) + 0.03 * noise(pixels, 2, 1)).exp()
    move = torch.cat([turn * stretch, 0.03 * noise(pixels, 2, 1)], 2)
    grid = F.affine_grid(move, list(pixels.shape), align_corners=False)
    return (
        F.grid_sample(pixels, grid, padding_mode="border", align_corners=False),
        F.grid_sample(masks, grid, align_corners=False),
    )


def fakes(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """As many views of flat blots on a bright ground, with their masks. They are no cells."""
    x, y = (positions(pixels.shape[-1]).to(pixels) * (0.1 * noise(pixels, 2, 1, 1)).exp()).split(
        1, 1
    )
    angle = torch.atan2(y, x) * torch.randint(3, 8, (len(pixels), 1, 1, 1)).to(pixels)
    radius = 0.38 + 0.015 * noise(pixels, 1, 1, 1) * angle.cos()
    ink, mask = (
        torch.sigmoid((radius + edge - x.hypot(y)) * 150)
        for edge in (0, 0.02 * noise(pixels, 1, 1, 1))
    )
    colour = torch.rand(len(pixels), 3, 1, 1).to(pixels) * 0.6
    return 0.95 + (colour - 0.95) * ink, mask.expand(-1, 2, -1, -1)


def granulated(pixels: Tensor, masks: Tensor) -> Tensor:
    """Views strewn with a basophil's coarse, dark granules, which few real examples teach."""
    (nucleus, cell), across = masks.split(1, 1), int(torch.randint(20, 40, ()))
    spots = F.interpolate(noise(pixels, 1, across, across), pixels.shape[-1], mode="bicubic")
    chance = torch.rand(4, len(pixels), 1, 1, 1).to(pixels)
    granules = torch.sigmoid((2 + 2 * chance[0]) * (spots + 0.3 - chance[1]))
    ink = weighted_mean(pixels, nucleus)[..., None, None] ** (1.2 + 0.6 * chance[2])
    strewn = torch.lerp(pixels**0.75, ink, granules)
    return torch.lerp(pixels, strewn, cell - 0.7 * chance[3] * nucleus)


def restained(batch: Tensor, amount: float = 1) -> Tensor:
    """Pixels from 0 to 1 in another stain and light. Black stays black."""
    gamma = amount * (0.25 * noise(batch, 1, 1, 1) + 0.12 * noise(batch, 3, 1, 1))
    gain = amount * (0.1 * noise(batch, 1, 1, 1) + 0.07 * noise(batch, 3, 1, 1))
    stained = (batch + 1e-4).log().mul(gamma.exp()).add(gain).exp()
    grey = stained.mean(1, keepdim=True)
    stained = torch.lerp(grey, stained, (0.3 * amount * noise(batch, 1, 1, 1)).exp())
    return stained.clamp(0, 1) * (batch.amax(1, keepdim=True) > 0.02)


def refocused(batch: Tensor, widest: float) -> Tensor:
    """Blurred or sharpened, at a radius of up to `widest` pixels, with a camera's noise."""
    side, gaps = batch.shape[-1], torch.arange(batch.shape[-1], device=batch.device)
    radius = (0.5 + (widest - 0.5) * torch.rand(len(batch), 1, 1, 1) ** 2).to(batch.device)
    blur = F.softmax(-((gaps - gaps.view(side, 1)) / radius[:, 0]).square().clamp(max=30) / 2, -1)
    along = (batch.flatten(1, 2) @ blur.mT).view_as(batch)
    blurred = (along.mT.flatten(1, 2) @ blur.mT).view_as(batch).mT
    batch = torch.lerp(batch, blurred, (0.2 + 0.8 * noise(batch, 1, 1, 1)).clamp(-1.2, 1))
    grain = noise(batch, 1, side, side) * 0.008 * noise(batch, 1, 1, 1)
    return (batch + grain).clamp(0, 1)
