"""What the benchmarks measure on: public models and data, defences to put around them, and a referee."""
