"""Time searches over HTTP beside stalled or trickling uploads, relative to an idle server."""

import argparse
import socket
import statistics
import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import shapedex
from harness import ServerClient, create_instance, report_result

_UPLOAD_START = (
    b"POST /api/search HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    b"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 100000000\r\n\r\n"
    b'--x\r\nContent-Disposition: form-data; name="file"; filename="part.stl"\r\n\r\n'
) + bytes(500_000)
_TRICKLE_INTERVAL_SECONDS = 0.5
_SETTLE_SECONDS = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a directory of models; default: those of `shapedex demo`")
    parser.add_argument("--learned", action="store_true", help="also compute multi-view embeddings")
    parser.add_argument("--calls", type=int, default=15, help="the number of calls in each measurement")
    options = parser.parse_args()
    with create_instance(options.learned) as instance:
        if not options.models:
            options.models = instance.directory / "models"
            shapedex.write_demo_models(options.models)
        instance.run_command("ingest", options.models)
        with instance.start_server() as client:
            shape_id = client.get("/api/shapes?limit=1").json()["results"][0]["id"]
            files = {"file": ("query.ply", client.get(f"/api/shapes/{shape_id}/mesh").content)}
            searches: dict[str, Callable[[], object]] = {
                "GET by id": lambda: client.get(f"/api/shapes/{shape_id}/similar"),
                "POST by id": lambda: client.post(f"/api/search?id={shape_id}"),
                "Upload": lambda: client.post("/api/search", files=files),
            }
            measure_medians(searches, options.calls)
            idle_medians = measure_medians(searches, options.calls)
            report_result("Beside", " | ".join(searches))
            report_result("Nothing", " | ".join(f"{1000 * median:.1f} ms" for median in idle_medians))
            for count in (16, 100):
                for label, is_trickling in (("stalled", False), ("trickling", True)):
                    with hold_uploads(client, count, is_trickling):
                        medians = measure_medians(searches, options.calls)
                    ratios = (f"{median / idle:.2f}×" for median, idle in zip(medians, idle_medians, strict=True))
                    report_result(f"{count} {label} uploads", " | ".join(ratios))


def measure_medians(operations: Mapping[str, Callable[[], object]], call_count: int) -> list[float]:
    """Return the median duration of each operation, in seconds."""
    return [
        statistics.median(timeit.repeat(operation, number=1, repeat=call_count)) for operation in operations.values()
    ]


@contextmanager
def hold_uploads(client: ServerClient, count: int, is_trickling: bool) -> Iterator[None]:
    """Keep `count` uploads incomplete within the block. Exit if the server has ended any of them."""
    address, stop_event = (client.base_url.host, client.base_url.port or 80), threading.Event()
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]
        for connection in connections:
            connection.sendall(_UPLOAD_START)

        def trickle_bytes() -> None:
            while is_trickling and not stop_event.wait(_TRICKLE_INTERVAL_SECONDS):
                for connection in connections:
                    connection.sendall(b"\0")

        (thread := threading.Thread(target=trickle_bytes)).start()
        stack.callback(thread.join)
        stack.callback(stop_event.set)
        time.sleep(_SETTLE_SECONDS)
        yield
        if f"\nshapedex_http_bodies_incomplete {count}.0\n" not in client.get("/metrics").text:
            sys.exit("Some uploads timed out during the measurement. Reduce --calls.")


if __name__ == "__main__":
    main()
