"""Loss functions, independent of networks and trainers."""
