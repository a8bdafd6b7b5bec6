"""First models, and the moves by which the search on a sample improves on them."""
