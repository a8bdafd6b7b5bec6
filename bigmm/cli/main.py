"""The `bigmm` command."""

import click

from bigmm.cli import (
    anomaly_commands,
    fit_commands,
    image_commands,
    report_commands,
    row_commands,
    score_commands,
    video_commands,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bigmm")
def main() -> None:
    """Gaussian mixture models for data that does not fit in memory.

    \b
    Examples:
      bigmm generate -n 5M -d 8 -k 6 -o data.zarr
      bigmm fit data.zarr -k 6 -o run.zarr
      bigmm predict run.zarr data.zarr -o labels.parquet
    """


for module in (
    fit_commands,
    score_commands,
    row_commands,
    anomaly_commands,
    image_commands,
    video_commands,
    report_commands,
):
    for command in module.COMMANDS:
        main.add_command(command)
