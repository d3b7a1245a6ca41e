"""Fill-reducing orders."""
