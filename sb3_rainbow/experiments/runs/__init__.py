"""One training run: its settings, its model, its folder and its log."""
