"""Network architectures, independent of losses and trainers."""
