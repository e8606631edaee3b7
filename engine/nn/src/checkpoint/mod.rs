//! Reads weights from safetensors and PyTorch files.
