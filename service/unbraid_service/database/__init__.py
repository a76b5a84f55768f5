"""The only truth about users, files and work. Only the server's process touches it."""
