"""Throwaway PostgreSQL servers with the extension built in, for tests, demos and benchmarks."""

from .cluster import Cluster, free_port, wait_until
from .installation import ROOT, Installation, run, workspace
from .portable import PortableCluster, portable_script

__all__ = ["ROOT", "Cluster", "Installation", "PortableCluster", "free_port", "portable_script",
           "run", "wait_until", "workspace"]
