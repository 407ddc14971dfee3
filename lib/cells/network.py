"""What is read off the view of a cell: its kind, by a network, and the size of its nucleus."""

import torch
from torch import Tensor, nn

from lib.cells.sampling import weighted_mean
from lib.cells.segmenter import VIEW_SIDE

KINDS = ["blast", "lymphocyte", "monocyte", "granulocyte", "immature", "erythroblast", "debris"]


class Reader(nn.Module):
    """It sees shades and tints only as they differ within the cell, so a lab's stain drops out."""

    def __init__(self, body: nn.Module, width: int, colour: bool) -> None:
        super().__init__()
        self.body, self.colour = body, colour
        self.head = nn.Conv2d(width, len(KINDS), 1)

    def forward(self, pixels: Tensor, cell: Tensor) -> Tensor:
        """Maps whose means are the log-odds of `KINDS`, from N×3 pixels and N×1 masks (0 to 1)."""
        pixels = pixels - weighted_mean(pixels, cell)[..., None, None]
        x = _at_equal_contrast(pixels.mean(1, keepdim=True), cell)
        if self.colour:  # the colour that darkness does not explain is faint, and tells much
            tint = pixels - x * weighted_mean(x * pixels, cell)[..., None, None]
            x = x + _at_equal_contrast(tint, cell)
        x = (x - 2.5) * cell + 2.5  # alone on a bright slide
        return self.head(self.body(x.expand(-1, 3, -1, -1))).float()


def nucleus_size(masks: Tensor, diameters: Tensor) -> tuple[Tensor, Tensor]:
    """Of N `Cells`: each nucleus's diameter in µm, and its share of the cell's area."""
    nucleus, cell = ((masks / 255).mean((2, 3)) + 1e-3).unbind(1)
    return VIEW_SIDE * diameters * (nucleus * 4 / torch.pi).sqrt(), nucleus / cell


def _at_equal_contrast(x: Tensor, cell: Tensor) -> Tensor:
    return x / (weighted_mean(x * x, cell).mean(1).sqrt()[:, None, None, None] + 0.01)
