"""A study: its run directory, its methods, and the jobs that fit, train and measure them."""
