from tests.simulated import write_run as write

__all__ = ["write"]
