"""An empty throwaway server that has the extension's files.  Run it with "make sandbox"."""

import contextlib
import shlex
import signal

from harness import Cluster, Installation, workspace


def main() -> None:
    print("Building the extension and starting a server...", flush=True)
    with workspace() as folder, Cluster(Installation(folder).install()) as server:
        psql = server.installation.tool("psql").resolve()
        print(f"Connect from another terminal with:\n\n    {psql} {shlex.quote(server.dsn())}\n\n"
              "Ctrl-C stops the server and deletes its data.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


if __name__ == "__main__":
    main()
