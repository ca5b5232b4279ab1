"""What the suites share, a module for each job."""
