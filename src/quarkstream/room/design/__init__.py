"""Questions about a machine that differs from its file: changed values, sweeps, sensitivities and ranges."""
