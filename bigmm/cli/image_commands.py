"""The command that segments an image."""

from typing import Any

import click

from bigmm.cli import options
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.wording import counted

_LISTED_SEGMENTS = 20


@command(
    click.argument("image", metavar="IMAGE"),
    click.option("-k", "--components", type=int, default=5, show_default=True, help="The number of segments."),
    click.option("-o", "--output", metavar="OUT.png", required=True, help="The image in its segments' mean colours."),
    click.option("--labels", metavar="LABELS", help="Also write each pixel's segment, as .png or .npy."),
    click.option("--position", is_flag=True, help="Use each pixel's place too, for compact segments."),
    click.option("--covariance", metavar="FORM", default="full", show_default=True, help="Or tied, diag or spherical."),
    options.seed,
    click.option("--threads", type=options.positive, help="[default: all cores]"),
    options.force,
)
def segment(given: Options, display: Display) -> Outcome:
    """Divide an image into segments of like colour.

    \b
    Examples:
      bigmm segment photo.jpg -k 5 -o segments.png
      bigmm segment scan.tif -k 12 --position -o segments.png --labels labels.npy
    """
    from bigmm.apps import segmentation

    destination = segmentation.Destination(given["output"], given["labels"], [given["image"]], given["force"])
    shared = {name: given[name] for name in ("position", "seed", "threads")}
    found = segmentation.segment(given["image"], given["components"], covariance_type=given["covariance"], **shared)
    destination.write(found)
    fields = {
        "output": given["output"],
        "labels": given["labels"],
        "height": found.labels.shape[0],
        "width": found.labels.shape[1],
        "n_segments": len(found.colours),
        "shares": found.shares.tolist(),
        "colours": found.colours.tolist(),
    }
    return Outcome(fields, _summary(fields))


def _summary(fields: dict[str, Any]) -> str:
    count = fields["n_segments"]
    written = " and ".join(filter(None, [fields["output"], fields["labels"]]))
    lines = [f"Wrote {written}: {fields['width']} x {fields['height']} pixels in {counted(count, 'segment')}"]
    lines.append("Label   Share  Mean colour")
    for label, (share, colour) in enumerate(zip(fields["shares"][:_LISTED_SEGMENTS], fields["colours"], strict=False)):
        lines.append(f"{label:>5}  {share:>6.1%}  " + " ".join(f"{value:>7.5g}" for value in colour))
    if count > _LISTED_SEGMENTS:
        lines.append(f"and {count - _LISTED_SEGMENTS} more; --json gives them all")
    return "\n".join(lines)


COMMANDS = (segment,)
