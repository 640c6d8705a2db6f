"""Sample mail, real servers and clients, shared by the tests and the benchmarks."""
