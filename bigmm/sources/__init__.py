"""Where rows come from: one file for each kind of source, and the Dataset that joins them."""
