"""What tests and benchmarks share: simulated benches, made-up data with known truth, and real scans."""
