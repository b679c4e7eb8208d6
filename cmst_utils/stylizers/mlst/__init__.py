"""Meta Learning Style Transfer (Stump et al.): a searched chain of simple operations."""
