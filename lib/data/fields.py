"""Real fields with their white cells marked: BCCD's boxes and BCISC's masks. See docs/model.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

from lib.images import read_image

# Read off the sets' red cells, taken as 7.5 µm.
UM_PER_PIXEL = {"bccd": 0.075, "bcisc/fields": 0.066, "bcisc/crops": 0.132}


class Field(NamedTuple):
    source: str  # a key of UM_PER_PIXEL
    held_out: bool  # the finder never trains on it
    pixels: np.ndarray
    cells: np.ndarray  # cell n has the value n; in BCCD, the ellipse inside its box


def marked_fields(folder: Path) -> Iterator[Field]:
    """BCCD's last third is held out, and BCISC's series 3: neighbours may show one cell twice."""
    for sheet in sorted(folder.glob("bccd/*.xml")):
        pixels = read_image(sheet.with_suffix(".jpg"))
        cells = np.zeros(pixels.shape[:2], np.uint8)
        for number, box in enumerate(ElementTree.parse(sheet).iterfind("*[name='WBC']/bndbox"), 1):
            x, y, right, bottom = (
                int(box.findtext(k, "")) for k in ("xmin", "ymin", "xmax", "ymax")
            )
            oval = ((x + right) / 2, (y + bottom) / 2), (right - x, bottom - y), 0
            cv2.ellipse(cells, oval, (number,), -1)
        yield Field("bccd", int(sheet.stem[-5:]) >= 275, pixels, cells)
    for file in sorted(folder.glob("bcisc/*/*.mask.png")):
        (picture,) = set(file.parent.glob(file.name.replace("mask.png", "*"))) - {file}
        pixels = read_image(picture)
        mask = cv2.resize(np.asarray(cv2.imread(file, cv2.IMREAD_GRAYSCALE)), pixels.shape[1::-1])
        solid = cv2.morphologyEx((mask > 127).view(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9)))
        cells = cv2.connectedComponents(solid)[1].astype(np.uint8)
        yield Field(f"bcisc/{file.parent.name}", "_3-" in file.name, pixels, cells)


def fields_beside(data: Path | None) -> Path | None:
    """The folder `fields`, if one with BCCD in it stands beside the labs' folder."""
    return data.parent / "fields" if data and (data.parent / "fields" / "bccd").is_dir() else None
