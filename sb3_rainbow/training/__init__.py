"""The host's side of training: storing steps, feeding the learner, changing settings, and what is logged."""
