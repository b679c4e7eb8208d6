"""Reading datasets as downloaded, and converting them to the prepared format."""
