//! Compiles the code of the manual's page on benchmarking. The benchmarks are in the binary.

#[cfg(doctest)]
#[doc = include_str!("../../docs/benchmarking.md")]
struct Manual;
