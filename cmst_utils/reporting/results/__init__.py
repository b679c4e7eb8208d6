"""Summary statistics, the papers' tables and the HTML report."""
