"""One reader for each form of DATA. `data.read` selects among them."""
