"""Models, checkpoints and buffers on disk."""
