"""grad, vmap and control flow."""
