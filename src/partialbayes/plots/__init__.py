"""Every picture. Results reach these through their ``plot`` methods."""
