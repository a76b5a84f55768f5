"""A method whose tasks take as long, and fail in just the way, that a test asks for."""
