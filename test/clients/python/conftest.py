import os

# "frameworks" is run by another Python.  The package does not depend on the server's version, so
# the matrix leaves the whole folder out.
collect_ignore_glob = ["*"] if "IDEM_MATRIX" in os.environ else ["frameworks"]
