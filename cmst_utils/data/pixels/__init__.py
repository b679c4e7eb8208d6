"""Image decoding and encoding, and the mapping of raw values to 8 bits."""
