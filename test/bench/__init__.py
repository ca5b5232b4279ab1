"""The benchmark.  Each module's measure() returns figures, which are ratios within one run."""
