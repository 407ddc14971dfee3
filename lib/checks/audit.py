"""Tables and plots of what a data set holds. `files` and `pairs` are those of a `Dataset`."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image, ImageOps

from lib import figures
from lib.data.dataset import IDENTITY
from lib.data.labs import LABS, UNLABELLED, scan
from lib.images import SUFFIXES, read_image
from lib.metrics import label

CLASSES = figures.CLASS_NAMES | {UNLABELLED: "no label"}
COLOURS = figures.CLASS_COLOURS | {"no label": "#b0b0b0"}
SOUGHT = (
    "copies, be they identical, shifted, mirrored, turned, cropped, padded, resized, recoloured or "
    "saved again"
)


def overview(files: pd.DataFrame, official: bool = True) -> pd.DataFrame:
    """Per lab, what this copy holds and a run uses. A picture's variants count once."""
    rows = []
    for name, lab in files.groupby("lab", sort=False):
        release = LABS.get(str(name)) if official else None
        usable = lab[lab.problem == ""]
        sizes = (usable.width.astype(str) + " × " + usable.height.astype(str)).value_counts()
        suffix = lab.path.map(lambda path: path[path.rfind(".") :].lower()).mode()[0]
        rows.append(
            {
                "lab": name,
                "kind": lab.kind.iloc[0],
                "images": lab.twin.nunique(),
                "official": release and f"{release.images:,}",
                "in use": lab.twin[lab.used].nunique(),
                "ids": _ids(lab.patient),
                "official patients": release and str(release.patients or "not stated"),
                "usual size": next(iter(sizes.index), None),
                "sizes": len(sizes),
                "usual format": suffix[1:] if suffix in SUFFIXES else "other",
            }
        )
    return pd.DataFrame(rows).set_index("lab").dropna(axis=1, how="all").fillna("–")


def describe_copy(files: pd.DataFrame) -> str:
    """In words, how the public labs' files differ from their releases."""
    notes = []
    for name, row in overview(files).loc[lambda it: it.index.isin(list(LABS))].iterrows():
        release, kind = LABS[str(name)], row["usual format"]
        recoded = f" (re-encoded as {kind.upper()})" * (kind not in ("bmp", "jpg", "jpeg"))
        notes.append(f"{row['images'] / release.images:.0%} of {label(name)}{recoded}")
    return f"This copy holds {'; '.join(notes)}." if notes else "No public lab is in this run."


def describe_mixtures(data: Path | None) -> str:
    """In words, each downloaded set whose class folders come from several labs. "" if none does."""
    sets: dict[Path, Counter[str]] = defaultdict(Counter)
    for name, folder, rows in scan(data) if data else ():
        if folder.name.casefold() not in LABS:
            sets[folder.parent][name] += len(rows)
    return " ".join(
        f"**One folder mixes labs:** {_counted(pd.Series(labs).rename(label))}. A model can tell "
        "its classes apart by their lab, so each image is counted with the lab that it came from."
        for labs in sets.values()
        if len(labs) > 1
    )


def classes(images: pd.DataFrame) -> pd.DataFrame:
    """Images and ids per lab, part and class, and the cell types behind each class."""
    images = _classed(images.drop_duplicates("twin"))
    table = images.groupby(["lab", "part", "class"]).agg(
        images=("image", "size"),
        ids=("patient", _ids),
        types=("cell_type", lambda each: _counted(each.value_counts())),
    )
    return table.rename(columns={"types": "cell types"})


def left_out(files: pd.DataFrame) -> pd.DataFrame:
    """Each file that cannot be used, and why."""
    return files.loc[files.problem != "", [*IDENTITY, "problem"]]


def named_pairs(files: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs, with each side's names; the second side's columns end in _2."""
    columns = [*IDENTITY, "label"]
    return pairs.join(files[columns], on="first").join(files[columns].add_suffix("_2"), on="second")


def duplicates(files: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Per lab, the pairs of each sort. Segmented twins only repeat their originals' pairs."""
    named = named_pairs(files, pairs).query("variant != 'segmented'")
    within = named.lab == named.lab_2
    sorts = {
        "identical": within & (named.match == "identical"),
        "near-identical": within & (named.match == "near"),
        "turned or mirrored": within & (named.match == "turned"),
        "any, under two ids": within & (named.patient != named.patient_2),
        "any, under two cell types": within & (named.cell_type != named.cell_type_2),
        "with another lab": ~within,
    }
    table = pd.DataFrame(sorts).groupby(named.lab).sum()
    table = table.reindex(pd.Index(files.lab.unique(), name="lab"), fill_value=0)
    table["with another lab"] += named.lab_2[~within].value_counts().reindex(table.index).fillna(0)
    return table.astype(int)


def in_two_labs(files: pd.DataFrame) -> pd.DataFrame:
    """Each image that has a copy in another lab, once for each such lab."""
    labs = files[["duplicate", "lab"]].drop_duplicates().rename(columns={"lab": "also_in"})
    both = files[["duplicate", *IDENTITY]].merge(labs)
    return both.loc[both.lab != both.also_in, [*IDENTITY, "also_in"]]


def describe_two_labs(files: pd.DataFrame) -> str:
    """In words, which labs hold copies of each other's images. A user's labs come first."""
    sizes = files.lab.value_counts()
    if len(sizes) < 2:
        return "One lab is in this run, so its images were not compared with any other lab's."
    counts = in_two_labs(files).groupby(["lab", "also_in"]).size().reset_index(name="images")
    counts = counts[~counts.lab.isin(LABS) | counts.also_in.isin(LABS)]
    sentences = [
        f"{it.images:,} of the {sizes[str(it.lab)]:,} images of {label(it.lab)} also stand in "
        f"{label(it.also_in)}."
        for it in counts.sort_values("lab", key=lambda labs: labs.isin(LABS)).itertuples()
    ]
    return " ".join(sentences) or f"None of the {len(sizes)} labs holds an image of another."


def describe_ids(files: pd.DataFrame) -> str:
    """In words, whether ids are enough to keep patients apart."""
    usable = files[files.problem == ""]
    counts, used = ids_and_groups(usable), ids_and_groups(usable[~usable.kept_apart]).groups
    ties = [
        f"{label(it.Index)}'s {it.ids:,} ids make only {it.groups:,} groups"
        + f" (later sections count the {n:,} of its training set as patients)" * bool(n < it.groups)
        for it in counts[counts.groups < counts.ids].itertuples()
        for n in [used.get(it.Index, 0)]
    ]
    if ties:
        cause = "Some cells stand under two patient ids, so a split by id still leaks"
        return f"{cause}: {'; '.join(ties)}."
    return "We found no cell under two ids of a lab." if len(counts) else "No lab has patient ids."


def merged_ids(files: pd.DataFrame) -> pd.DataFrame:
    """The groups that hold more than one patient id."""
    known = files[files.patient != ""]
    ids = (known.lab + "/" + known.patient).groupby(known.group).unique().map(sorted)
    table = pd.DataFrame({"ids": ids.map(", ".join), "images": known.groupby("group").size()})
    return table[ids.map(len) > 1].rename_axis("group")


def ids_and_groups(images: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Per lab with ids: how many there are, and how many groups they make."""
    by_lab = images[images.patient != ""].groupby(["lab", *by], sort=False)
    return by_lab.agg(ids=("patient", "nunique"), groups=("group", "nunique"))


def split_leaks(lab: pd.DataFrame) -> pd.DataFrame:
    """The images whose group stands in more than one `part`, with the closest tie of each."""
    lab = lab[lab.part != ""]
    group, patient, duplicate = (
        lab.groupby(key).part.transform("nunique") > 1 for key in ("group", "patient", "duplicate")
    )
    ties = [duplicate, patient & (lab.patient != ""), lab.patient == ""]
    names = ["a duplicate", "its patient id", "an image of its group"]
    tie = np.select(ties, names, "an id merged with its own")
    table = lab[["image", "patient", "group", "part"]].assign(other_part_holds=tie)
    return table[group].sort_values(["other_part_holds", "group"], kind="stable")


def clean_split(lab: pd.DataFrame) -> pd.DataFrame:
    """A sheet in which each group has one split, in about the old sizes per class.

    Groups that did not leak stay where they were, and images without a split get none.
    """
    split = lab[lab.part != ""]
    wanted = pd.crosstab(split.part, split.label)
    sizes = pd.crosstab(split.group, split.label)
    parts = split.groupby("group").part
    chosen = parts.first()[parts.nunique() == 1].to_dict()
    have = (
        sizes.groupby(chosen).sum().reindex(wanted.index, fill_value=0).to_numpy(float, copy=True)
    )
    moving = sizes.drop(index=list(chosen)).sum(axis=1).sort_values(ascending=False, kind="stable")
    for done, group in enumerate(moving.index):
        size, empty = sizes.loc[group].to_numpy(), ~have.any(axis=1)
        fullness = ((have + size / 2) / (wanted.to_numpy() + 1e-3)) @ size
        if empty.sum() >= len(moving) - done:  # the last groups must fill the empty parts
            fullness[~empty] = np.inf
        have[fullness.argmin()] += size
        chosen[group] = wanted.index[fullness.argmin()]
    names = {"image": "path", "cell_type": "label", "patient": "patient", "group": "group"}
    new = lab.group.map(chosen).where(lab.part != "", "")
    return lab[list(names)].rename(columns=names).assign(split=new, old_split=lab.part)


def split_sizes(clean: pd.DataFrame) -> pd.DataFrame:
    """Images per part and label, in the given split and in the clean one."""
    sides = {"given": clean.old_split, "clean": clean.split}
    sizes = {
        name: clean.groupby([part.rename("part"), "label"]).size() for name, part in sides.items()
    }
    return pd.DataFrame(sizes).fillna(0).astype(int)


def split_labs(files: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The usable files of each lab that comes divided into parts."""
    labs = files[files.problem == ""].groupby("lab", sort=False)
    return {str(name): lab for name, lab in labs if lab.part[lab.part != ""].nunique() > 1}


def describe_split(lab: pd.DataFrame) -> str:
    """In words, whether a lab's own split leaks."""
    leaks = split_leaks(lab)
    if len(leaks):
        copies = (leaks.other_part_holds == "a duplicate").sum()
        return (
            f"**leaks**: {len(leaks):,} of {len(lab):,} images belong to a group that stands in "
            f"more than one part, and {copies:,} have a duplicate in another part"
        )
    clear = f"shows no duplicate across its parts in a search for {SOUGHT}"
    if (lab.patient == "").all():
        return f"{clear}; without ids, patients cannot be checked"
    return f"shares no patient id between its parts, and {clear}"


def plot_groups(images: pd.DataFrame) -> Figure:
    """One bar per group, for each lab with ids."""
    images = _classed(images[images.patient != ""])
    labs = images.groupby("lab", sort=False)
    figure, panels = _panels("Images per group", labs.ngroups)
    for axes, (name, lab) in zip(panels, labs, strict=True):
        counts = pd.crosstab(lab.group, lab["class"])
        counts = counts.loc[counts.sum(axis=1).sort_values(ascending=False).index].cumsum(axis=1)
        for each in counts.columns[::-1]:
            edges = np.arange(len(counts) + 1)
            axes.stairs(counts[each], edges, fill=True, color=COLOURS[each])
        half = (counts.iloc[:, -1].cumsum() < len(lab) / 2).sum() + 1
        title = f"{label(name)}: {half:,} of {len(counts):,} groups hold half"
        axes.set(title=title, xlabel="groups, largest first", ylabel="images")
    return _class_legend(figure, images["class"])


def plot_colour(images: pd.DataFrame) -> Figure:
    """Each image's mean colour, by lab and class."""
    images = _classed(images[images.variant != "segmented"])
    total = images[["red", "green", "blue"]].sum(axis=1)
    images = images.assign(brightness=total / 3, tint=100 * (images.red - images.blue) / total)
    labs = images.groupby("lab", sort=False)
    figure, panels = _panels("Mean colour, by lab and class", labs.ngroups)
    for axes, (name, lab) in zip(panels, labs, strict=True):
        shown = lab.sample(min(len(lab), 2000), random_state=0)
        style = {"palette": COLOURS, "s": 9, "alpha": 0.6, "linewidth": 0, "legend": False}
        sns.scatterplot(shown, x="tint", y="brightness", hue="class", ax=axes, **style)
        axes.set(title=label(name), xlabel="red minus blue, %", ylabel="brightness, 0–255")
    return _class_legend(figure, images["class"])


def plot_examples(images: pd.DataFrame, count: int = 8) -> Figure:
    """Images drawn at random, a row per lab, variant and class."""
    labelled = images[images.label != UNLABELLED]
    rows = _classed(labelled if len(labelled) else images).groupby(["lab", "variant", "class"])
    drawn = {names: row.path.sample(frac=1, random_state=0).head(count) for names, row in rows}
    pictures = {
        " ".join(filter(None, map(label, key))): _pictures(row) for key, row in drawn.items()
    }
    return figures.gallery(pictures, "What the images look like")


def plot_near_pairs(files: pd.DataFrame, pairs: pd.DataFrame, count: int = 4) -> Figure:
    """Each lab's least similar near pairs, those under two ids first."""
    named = named_pairs(files, pairs).query("match != 'identical' and variant != 'segmented'")
    named = named.assign(one_id=named.patient == named.patient_2)
    weakest = named.sort_values(["one_id", "similarity"]).groupby("lab").head(count)
    rows = {
        str(name): _pictures(files.path[lab[["first", "second"]].to_numpy().ravel()])
        for name, lab in weakest.groupby("lab")
    }
    return figures.gallery(rows, "The weakest matches, each pair side by side")


def _pictures(paths: pd.Series) -> list[np.ndarray]:
    pictures = (Image.fromarray(read_image(path)) for path in paths)
    return [np.asarray(ImageOps.contain(each, (256, 256))) for each in pictures]


def _panels(title: str, count: int) -> tuple[Figure, list[Axes]]:
    rows = (count + 1) // 2
    figure, panels = figures.canvas(title, min(count, 2), rows, height=2.6 * rows + 0.4)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _class_legend(figure: Figure, names: pd.Series) -> Figure:
    handles = [Patch(color=COLOURS[name], label=name) for name in sorted(names.unique())]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure


def _classed(images: pd.DataFrame) -> pd.DataFrame:
    return images.assign(**{"class": images.label.map(CLASSES)})


def _ids(patients: pd.Series) -> str:
    return f"{patients.nunique():,}" if (patients != "").any() else "none"


def _counted(counts: pd.Series) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
