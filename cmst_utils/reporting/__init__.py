"""Tables, plots, the report, and notebook execution."""
