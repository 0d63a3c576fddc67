"""Pretrain sparse autoencoders and RBMs, layer by layer."""
