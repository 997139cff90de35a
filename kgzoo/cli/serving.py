"""`kgzoo serve`."""

import os

from kgzoo.allocator import keep_freed_memory
from kgzoo.cli.queries import load_run, run_parser

TOKEN = "KGZOO_TOKEN"


def serve(arguments: list[str]) -> None:
    parser = run_parser("serve", formats=())
    parser.add_argument("--port", type=int, default=8000, help="with 0, any free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="any address but loopback needs a token")
    parser.add_argument("--token", help=f"what clients must send; {TOKEN} is safer, as others can see a command line")
    options = parser.parse_args(arguments)
    # A single query gains nothing from a second thread, and one that waits for work slows the server's own.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from kgzoo.server.serving import serve

    load_run(options)
    token = os.environ.get(TOKEN) or None if options.token is None else options.token
    with keep_freed_memory():
        serve(options.run, options.port, options.host, token)
