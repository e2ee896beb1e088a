"""What every part shares: argument checks, results, traces, diagnostics, files and progress."""
