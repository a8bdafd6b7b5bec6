"""The block kernel for NVIDIA GPUs. Triton compiles its programs, and CuPy holds their memory and launches them."""
