"""Tensor operations that have a plain version and a fused one."""
