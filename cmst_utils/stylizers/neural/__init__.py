"""Neural network stylizers and their trainers."""
