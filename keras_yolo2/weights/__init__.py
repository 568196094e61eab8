"""Our weights file, and readers for everyone else's."""
