//! Network descriptions, backbones, heads, training and kernels.
