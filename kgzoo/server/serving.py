"""Starting the server."""

import socket
from os import PathLike

from kgzoo.errors import KgzooError
from kgzoo.importing import require_extra
from kgzoo.runs.run import Run
from kgzoo.text import speaker

with require_extra("serve"):
    import uvicorn

    from kgzoo.server.app import make_app
    from kgzoo.server.current import Current
    from kgzoo.server.guard import is_loopback


def serve(
    run: Run | str | PathLike, port: int = 8000, host: str = "127.0.0.1", token: str | None = None, quiet: bool = False
) -> None:
    """Answer the run's queries over HTTP until the process is stopped.

    Args:
        port: With 0, any free one.
        host: The address to listen on. Any but a loopback address needs a `token`.
        token: Clients must then send it, as `Authorization: Bearer TOKEN`.
    """
    if token is not None and not (token.isascii() and token.isprintable() and token and token == token.strip()):
        raise KgzooError("A token must be printable ASCII text, with no space at either end.")
    if token is None and not is_loopback(host):
        raise KgzooError(
            f"Other machines could reach {host or 'that address'}, and a run holds its users' histories. Set a token "
            "in the variable KGZOO_TOKEN, or leave out --host."
        )
    if not 0 <= port < 2**16:
        raise KgzooError(f"The port must be from 0 to 65535, not {port}.")
    app = make_app(Current(run), token)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise KgzooError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from error
    # Connections inherit this. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        speaker(quiet)(f"Serving at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, ws="none")
        uvicorn.Server(config).run([listener])
