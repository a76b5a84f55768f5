from tests.simulated import write_run as write  # noqa: F401
