"""Throwaway PostgreSQL servers with the extension built in, for tests, demos and benchmarks."""

from .cluster import Cluster, free_port, wait_until
from .installation import ROOT, Installation, run, workspace

__all__ = ["ROOT", "Cluster", "Installation", "free_port", "run", "wait_until", "workspace"]
