"""Pages for a browser: rendered on the server, with no build step and nothing from elsewhere."""
