"""The original program's data structures, as views of ours."""
