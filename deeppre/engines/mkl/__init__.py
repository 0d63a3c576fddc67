"""The MKL engine: products by MKL's GEMM, and each stored value of their epilogues in one numexpr pass."""
