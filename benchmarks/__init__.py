"""Speed, memory and accuracy measurements. Run each from the project's folder: python -m benchmarks.NAME -h"""
