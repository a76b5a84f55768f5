from tests.docs.files.locus import write

__all__ = ["write"]
