"""The MKL engine: products by MKL's GEMM, and each stored value of their tails in one numexpr pass."""
