"""Time one EM iteration on a GPU: a large model, the reference workloads beside other libraries, and streaming.

    python benchmarks/gpu.py large peers streaming default [--rows 10000000]

An iteration includes the M-step and all work on the host, but not the first read, copy and compilation.
`peers` needs torch, torchgmm and pomegranate, which get their rows as a float32 tensor that is already on the GPU.
"""

import argparse
import logging
import math
import os
import statistics
import warnings
from functools import partial

import numpy as np
from measuring import iteration_seconds, print_header, print_row, timed
from workloads import WORKLOADS, Workload

import bigmm

LARGE = Workload(128, 1024, "diag")
DISTINCT_ROWS = 250_000  # more rows repeat these, which changes no timing


def draw(workload, n_rows, dtype="float32"):
    rows, means = workload.draw(min(n_rows, DISTINCT_ROWS), dtype)
    return np.resize(rows, (n_rows, workload.n_features)), means


def seconds(action, *arguments):
    return timed(action, *arguments)[0]


def milliseconds(duration):
    return f"{duration * 1e3:,.1f} ms"


def by_difference(fit, span=0.5):
    """Seconds an iteration, from fits of 1 and of more iterations that differ by at least `span` seconds."""
    fit(1)
    shorter, extra = seconds(fit, 1), 1
    while (difference := seconds(fit, 1 + extra) - shorter) < span:
        extra = math.ceil(extra * span / max(difference, span / 8) * 1.3)
    return difference / extra


def by_progress(fit, n_iter=20):
    """Seconds an iteration, from the times of the progress lines in one fit, after its first two."""
    return statistics.mean(iteration_seconds(fit, n_iter + 2)[2:])


def fit_bigmm(workload, rows, means, n_iter, **options):
    fitted = bigmm.GaussianMixture(**workload.start(means), algorithm="em", max_iter=n_iter, **options).fit(rows)
    assert fitted.n_iter_ == n_iter


def fit_torchgmm(workload, rows, means, n_iter, batch_size):
    import torch
    from torchgmm.bayes import GaussianMixture

    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    fitted = GaussianMixture(
        workload.n_components,
        covariance_type=workload.covariance,
        init_means=torch.tensor(means, dtype=rows.dtype),
        convergence_tolerance=0,
        batch_size=batch_size,
        trainer_params={"max_epochs": n_iter, "accelerator": "gpu", "devices": 1, **quiet},
    ).fit(rows)
    assert fitted.num_iter_ == n_iter


def fit_pomegranate(workload, rows, means, n_iter):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    d, form = workload.n_features, workload.covariance
    unit = torch.ones(d) if form == "diag" else torch.eye(d)
    parts = [Normal(torch.tensor(mean, dtype=rows.dtype), unit.clone(), form, check_data=False) for mean in means]
    GeneralMixtureModel(parts, max_iter=n_iter, tol=-np.inf, check_data=False).cuda().fit(rows)
    torch.cuda.synchronize()


def large(*_):
    """A million rows of 128 columns, and 1,024 diagonal components."""
    print_header("Rows", "Means from the origin, in deviations", "Timed by", "Iteration")
    for dtype, spread in ("float32", 2.5), ("float32", 60), ("float64", 2.5), ("float64", 5000):
        fit = partial(fit_bigmm, LARGE, *draw(LARGE._replace(spread=spread), 10**6, dtype), device="cuda")
        print_row(dtype, spread, "progress", milliseconds(by_progress(fit, 10)))
        if (dtype, spread) == ("float32", 2.5):
            print_row(dtype, spread, "difference", milliseconds(by_difference(fit, span=2.5)))


def peers(n_rows, workloads):
    import torch

    print_header("Workload", "bigmm", "torchgmm", "pomegranate", "Lead", "bigmm on the CPU")
    for name, workload in workloads.items():
        rows, means = draw(workload, n_rows)
        fit, tensor = partial(fit_bigmm, workload, rows, means), torch.from_numpy(rows).cuda()
        ours, on_cpu = by_progress(partial(fit, device="cuda")), by_progress(fit, 3)
        # Given one batch, torchgmm reads the rows twice an iteration; given two, once.
        torchgmm = by_difference(partial(fit_torchgmm, workload, tensor, means, batch_size=-(-n_rows // 2)))
        pomegranate = by_difference(partial(fit_pomegranate, workload, tensor, means))
        lead = f"{min(torchgmm, pomegranate) / ours:.1f}x"
        print_row(name, *map(milliseconds, (ours, torchgmm, pomegranate)), lead, milliseconds(on_cpu))
        torch.cuda.empty_cache()


def bus_bandwidth():
    """Bytes a second from pinned memory to the GPU."""
    from cupy import cuda

    size = 2**30
    host, device = cuda.alloc_pinned_memory(size), cuda.alloc(size)
    return size / min(seconds(device.copy_from_host, host.ptr, size) for _ in range(5))


def streaming(_, workloads, n_bytes=4 * 10**9):
    """An array in memory, with all of the GPU and with a budget of a quarter of the array."""
    bus = bus_bandwidth()
    print_header("Workload", "Bus, GB/s", "Resident, GB/s", "Streamed, GB/s", "Of the lesser limit")
    for name, workload in workloads.items():
        fit = partial(fit_bigmm, workload, *draw(workload, n_bytes // (4 * workload.n_features)), device="cuda")
        resident, streamed = (n_bytes / by_progress(partial(fit, memory=m), 10) for m in (None, n_bytes // 4))
        speeds = (f"{speed / 1e9:.1f}" for speed in (bus, resident, streamed))
        print_row(name, *speeds, f"{streamed / min(bus, resident):.0%}")


def default(n_rows, workloads):
    """Whole fits with default settings, whose starts and moves stay on the CPU."""
    print_header("Workload", "Device", "Seconds", "Passes", "Log-likelihood")
    for name, workload in workloads.items():
        rows, _ = workload.draw(n_rows)
        for device in "cuda", "cpu":
            estimator = bigmm.GaussianMixture(workload.n_components, covariance_type=workload.covariance, device=device)
            duration = min(seconds(estimator.fit, rows) for _ in range(2))  # the first may compile
            print_row(name, device, f"{duration:.1f}", estimator.n_passes_, f"{estimator.log_likelihood_:.6f}")


def main():
    from cupy.cuda import runtime

    parts = {part.__name__: part for part in (large, peers, streaming, default)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # these fits are stopped before they converge
    logging.disable(logging.WARNING)
    print(f"{runtime.getDeviceProperties(0)['name'].decode()}, {os.cpu_count()} CPU cores")
    for part in arguments.parts:
        print()
        parts[part](arguments.rows, {name: WORKLOADS[name] for name in arguments.workloads})


if __name__ == "__main__":
    main()
