"""Speed, memory and accuracy against peers. Each `bench_*.py` yields rows from `rows()`."""
