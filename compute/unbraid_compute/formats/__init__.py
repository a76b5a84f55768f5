"""Files to matrices and back."""
