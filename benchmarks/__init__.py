"""Speed and memory, beside peers and physical limits. See docs/performance.md."""
