"""`mlst_object`: per-object thermal signatures, and a background and sensor fit to real frames."""
