"""The subprocess that runs generator scripts. QuickJS exposes no files, network or host objects to them.

It reads one JSON job from stdin, and prints one JSON line for each expression until the first error.
It is run by path and does not import `shapedex`, which keeps its start-up fast.
"""

import json
import signal
import sys
from typing import Any

import quickjs

_MAX_ERROR_CHARACTERS = 20_000


def evaluate_expression(job: dict[str, Any], expression: str) -> str:
    # A new context for each expression makes a shape depend only on its parameters.
    context = quickjs.Context()
    context.set_memory_limit(job["max_memory_bytes"])
    context.set_time_limit(job["timeout_seconds"])
    # QuickJS checks its time limit only between instructions. SIGALRM ends a built-in function that never returns.
    signal.alarm(2 * job["timeout_seconds"] + 1)
    context.eval(job["prelude"])
    context.eval(job["script"])
    return str(context.eval(expression))


def main() -> None:
    job = json.load(sys.stdin)
    output_bytes = 0
    for expression in job["expressions"]:
        try:
            result = evaluate_expression(job, expression)
        except (quickjs.JSException, quickjs.StackOverflow, ValueError) as error:
            print(json.dumps({"error": str(error)[:_MAX_ERROR_CHARACTERS]}))
            return
        output_bytes += len(result)
        if output_bytes > job["max_output_bytes"]:
            print(json.dumps({"error": f"the output exceeded the limit of {job['max_output_bytes']:,} bytes"}))
            return
        print(json.dumps({"result": result}), flush=True)


if __name__ == "__main__":
    main()
