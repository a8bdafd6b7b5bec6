"""Default fits of small data, once compiled, beside scikit-learn with ten starts. Medians of five seeds."""

import warnings
from statistics import median

import sklearn.datasets
import sklearn.mixture
from measuring import print_header, print_row, timed
from workloads import Workload

import bigmm

warnings.simplefilter("ignore")
cases = {"iris, K=3": (sklearn.datasets.load_iris().data, 3)}
for d, k, spread in (2, 3, 10), (3, 8, 2.5), (8, 5, 10), (16, 16, 2.5):
    cases[f"10,000 x {d}, K={k}, spread {spread}"] = Workload(d, k, spread=spread).draw(10_000, "float64")[0], k

print_header("Data", "bigmm, s", "scikit-learn, n_init=10, s")
for name, (rows, k) in cases.items():
    ours = median(timed(bigmm.GaussianMixture(k, random_state=seed).fit, rows)[0] for seed in range(5))
    peers = (sklearn.mixture.GaussianMixture(k, n_init=10, random_state=seed) for seed in range(5))
    print_row(name, f"{ours:.3f}", f"{median(timed(peer.fit, rows)[0] for peer in peers):.3f}")
