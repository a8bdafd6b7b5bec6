"""The arithmetic of a pass: arrays in, arrays out."""
