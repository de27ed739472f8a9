"""The tasks that RainbowDQN's defaults are measured on, and SB3's agents beside them."""
