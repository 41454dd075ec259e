"""One module per benchmark, whose `run(scratch_directory)` returns our speed over a baseline's.

Modules whose names start with an underscore are not benchmarks.
"""
