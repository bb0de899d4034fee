"""CUDA kernels: each `.cu` file has a module of its name that launches it on CuPy arrays.

A function named like a CPU kernel takes the same arguments. See `tilestream.kernels.paired`.
"""
