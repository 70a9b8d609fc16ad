"""The parts of ibnem-qualify."""
