"""The study's settings: one YAML file per way of running it."""

from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lib.errors import StudyError
from lib.params.lab_spec import LabSpec

LIB = Path(__file__).parents[1]
Count = Annotated[int, Field(gt=0, strict=True)]
Side = Annotated[int, Field(ge=32, le=512, strict=True)]


class Params(BaseModel):
    """The defaults are the `default` profile; a file lists only what it changes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = "default"
    seed: int = Field(0, ge=0, lt=2**31, strict=True)
    seeds: Count = Field(1, description="training runs of each network; splits stay the same")
    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="where networks run")
    bfloat16: bool = Field(True, strict=True, description="where the device has it; false: float32")
    max_images: Count | None = Field(8100, description="per lab; null lifts the cap")
    only_images: Path | None = Field(
        None, description="a run's images.csv.gz, to use exactly those"
    )
    labs: list[LabSpec] = Field([], description="your own labs")
    folds: int = Field(5, ge=2, strict=True, description="of each cross-validation")
    repeats: Count = Field(3, description="fold draws, and label shuffles")
    pretrained: bool = Field(True, strict=True, description="false: random weights, no download")
    foundation: str = Field("vit_small_patch14_dinov2.lvd142m", description="frozen timm model")
    foundation_size: Side | None = Field(
        None, description="pixels; null: its own, or 84 for DINOv2"
    )
    image_size: Side = Field(64, description="pixels, for the v1 to v3 networks")
    passes: Count = Field(20_000, description="images shown to v2 and v3; v1 gets half")
    learning_curve: list[Annotated[float, Field(gt=0, le=100, strict=True)]] = Field(
        [0.25], description="multiples of `passes` at which v2 is trained again"
    )
    cell_passes: Count = Field(12_000, description="cells shown to each of our networks")
    release_passes: Count = Field(120_000, description="cells shown to the released network")
    cross_validate_networks: bool = Field(False, strict=True, description="networks in every fold")
    a2m_size: Side = Field(75, description="pixels, for A2M-LEUK; the paper has 227")
    a2m_images: Count | None = Field(3000, description="cap on A2M-LEUK's C-NMC cells")
    a2m_epochs: Count = Field(50, description="of each A2M-LEUK network")
    a2m_seeds: Count | None = Field(None, description="with and without attention; null: `seeds`")
    explained: Count = Field(120, description="images per lab that get a heat map")


def resource(name: str) -> Path:
    """A top-level folder of the project, in a checkout or inside the installed package."""
    bundled = LIB / "bundled"
    return (bundled if bundled.is_dir() else LIB.parent) / name


def load_params(name_or_path: str | Path) -> Params:
    """A profile by name, such as "quick", or a YAML file. Its paths are relative to the file."""
    profile = resource("params") / f"{name_or_path}.yaml"
    path = profile if profile.is_file() else Path(name_or_path).expanduser()
    if not path.exists():
        profiles = ", ".join(sorted(each.stem for each in resource("params").glob("*.yaml")))
        raise StudyError(f"There is no profile or params file {path}. The profiles: {profiles}.")
    try:
        settings = yaml.load(path.read_bytes(), _OneValuePerKey) or {}
        if not isinstance(settings, dict):
            raise StudyError(f"{path} must hold lines of the form `key: value`.")
        params = Params.model_validate({"name": path.stem, **settings})
    except OSError as error:
        raise StudyError(f"Cannot read the params file {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise StudyError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        causes = [
            f"{'.'.join(map(str, each['loc']))}: "
            + ("unknown key" if each["type"] == "extra_forbidden" else each["msg"])
            for each in error.errors()
        ]
        raise StudyError(f"Bad parameter in {path}. {'; '.join(causes)}") from None
    base = path.resolve().parent
    only = params.only_images and base / params.only_images.expanduser()
    labs = [lab.resolved(base) for lab in params.labs]
    return params.model_copy(update={"name": path.stem, "only_images": only, "labs": labs})


class _OneValuePerKey(yaml.SafeLoader):
    """YAML would let the last of two equal keys win silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {twice[0]} stands twice")
        return super().construct_mapping(node, deep)
