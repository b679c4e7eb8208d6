"""Methods that map a color image to a synthetic thermal image."""
