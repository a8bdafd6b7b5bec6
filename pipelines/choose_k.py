"""Choose the number of components for an array on disk, and count the rows in each.

Usage: python choose_k.py INPUT RUN. If it is killed, run it again: it carries on from RUN.
"""

import sys

import dask.array as da

import bigmm

source, run = sys.argv[1:]
model = bigmm.GaussianMixture(range(1, 9), checkpoint=run).fit(source)
for row in model.candidates_:
    print(f"{row['candidate']}  BIC {row['bic']:,.0f}{'  <- chosen' * row['chosen']}")

labels = model.predict(source)  # a Dask array: nothing is read yet
print("Rows in each component:", da.bincount(labels, minlength=model.n_components_).compute())
