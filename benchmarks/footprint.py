"""Start-up times, and peak memory on 60 million x 12 rows and on a tenth of them. Needs 4 GB of scratch space."""

import shutil
import tempfile
from pathlib import Path

from measuring import bigmm_command, print_header, print_row


def start_up(folder):
    data, run, cache = folder / "small.npy", folder / "small.zarr", {"NUMBA_CACHE_DIR": str(folder / "cache")}
    bigmm_command("generate", "-n", 2000, "-d", 4, "-k", 3, "-o", data, "--quiet")
    fit = "fit", data, "-k", 3, "-o", run, "--force", "--quiet"
    print_header("Command", "Seconds")
    print_row("--help", f"{min(bigmm_command('--help').seconds for _ in range(5)):.2f}")
    print_row("first fit, compiling", f"{bigmm_command(*fit, env=cache).seconds:.1f}")
    print_row("fit of 2,000 rows", f"{sorted(bigmm_command(*fit, env=cache).seconds for _ in range(5))[2]:.2f}")


def memory(folder, n_rows, ending):
    folder.mkdir()
    data, run, limit = folder / f"rows{ending}", folder / "run.zarr", ("--memory", "512MB", "--quiet")
    bigmm_command("generate", "-n", n_rows, "-d", 12, "-k", 8, "-o", data, "--quiet")
    fit = bigmm_command("fit", data, "-k", 8, "-o", run, *limit)
    predict = bigmm_command("predict", run, data, "-o", folder / "labels.parquet", *limit)
    print_row(n_rows, ending, *(f"{done.peak_mb:.0f} MB, {done.seconds:.1f} s" for done in (fit, predict)))
    shutil.rmtree(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch))
        print()
        print_header("Rows", "Input", "fit", "predict")
        for size in "6M", "60M":
            for kind in ".zarr", ".npy":
                memory(Path(scratch, "large"), size, kind)
