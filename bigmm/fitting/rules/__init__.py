"""Update rules: what is done with the sums of a pass."""
