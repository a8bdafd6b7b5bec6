"""The command that finds what moves in a video."""

import click

from bigmm.cli import options
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.wording import counted


@command(
    click.argument("video", metavar="VIDEO_OR_FOLDER"),
    click.option("-o", "--output", metavar="FOLDER", required=True, help="For the masks: one PNG a frame."),
    click.option("--background", metavar="IMAGE.png", help="Also write the background, as it is after the last frame."),
    click.option(
        "--threshold",
        type=float,
        metavar="SIGMAS",
        help="How far from the background a colour must lie. Lower finds fainter objects.  [default: 3]",
    ),
    click.option(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="From 0 to 1. An object that stops fades after about 3 / RATE frames.  [default: 0.01]",
    ),
    click.option("--threads", type=options.positive, help="The masks do not depend on it.  [default: all cores]"),
    options.force,
)
def background(given: Options, display: Display) -> Outcome:
    """Write a mask of what moves for each frame from a fixed camera.

    Masks are 255 on objects, and 0 on the background and on shadows.

    \b
    Examples:
      bigmm background street.mp4 -o masks
      bigmm background frames/ -o masks --background empty-street.png
    """
    from bigmm.apps.background import subtract_background

    display.unit = "frames"
    names = "background", "threshold", "learning_rate", "threads", "force"
    settings = {name: given[name] for name in names if given[name] is not None}
    done = subtract_background(
        given["video"], given["output"], progress=lambda n, total: display.update("masking", n, total), **settings
    )
    height, width = done.background.shape[:2]
    fields = {"output": given["output"], "background": given["background"], "n_frames": done.n_frames}
    fields |= {"width": width, "height": height, "foreground_share": done.foreground_share}
    line = (
        f"Wrote {counted(done.n_frames, 'mask')} of {width} x {height} pixels to {given['output']}; "
        f"{done.foreground_share:.1%} is foreground"
    )
    return Outcome(fields, line + (f"\nWrote the background to {given['background']}" if given["background"] else ""))


COMMANDS = (background,)
