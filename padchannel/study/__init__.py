"""Many runs: planning them, launching them and seeing how they stand."""
