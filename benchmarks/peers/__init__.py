"""The time to a given accuracy, compared with ADAPT and SKADA. Needs the `benchmarks` extra."""
