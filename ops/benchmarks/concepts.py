"""Precision of the bundled concepts on SHREC'07, and the time to learn a new concept."""

from pathlib import Path

from harness import (
    Instance,
    add_max_calls_option,
    create_indexed_instance,
    create_parser,
    report_latency,
    report_result,
)

EXPECTED_LABELS = {"high chair": "Chair", "low chair": "Chair", "standing humanoid": "Human"}
PICKS = [1, 2, 3, 4, 5]
HTTP_CONCEPT_COUNT = 7
COMMAND_CONCEPT_COUNT = 3


def report_precision(instance: Instance, output_directory: Path) -> None:
    top_ids = {}
    for name, expected_label in EXPECTED_LABELS.items():
        hits = instance.run_command("find", name, "--limit", 10)["results"]
        labels_by_id = {hit["id"]: Path(hit["paths"][0]).parent.name for hit in hits}
        correct_count = list(labels_by_id.values()).count(expected_label)
        report_result(name, f"{correct_count} of the top 10 are in {expected_label}")
        instance.write_contact_sheet(labels_by_id, output_directory / f"{name}.png")
        top_ids[name] = set(list(labels_by_id)[:5])
    report_result("In the top 5 of both high and low chair", len(top_ids["high chair"] & top_ids["low chair"]))


def report_learning_latency(instance: Instance, noun: str, max_calls: int | None) -> None:
    names = [f"new{index} {noun}" for index in range(HTTP_CONCEPT_COUNT + COMMAND_CONCEPT_COUNT)]
    http_names, command_names = names[:HTTP_CONCEPT_COUNT][:max_calls], names[HTTP_CONCEPT_COUNT:][:max_calls]
    label = f"Learning a {noun} concept and searching for it"
    with instance.start_server() as client:
        for name in http_names + command_names:
            client.post(f"/api/concepts/{name}/proposals")

        def learn_over_http(name: str) -> None:
            client.post(f"/api/concepts/{name}/picks", json={"picks": PICKS})
            client.get("/api/search", params={"q": name})

        report_latency(f"{label}, HTTP", learn_over_http, http_names)

    def learn_by_command(name: str) -> None:
        instance.run_command("concept", "learn", name, *PICKS)
        instance.run_command("find", name)

    report_latency(f"{label}, two commands", learn_by_command, command_names)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("out", type=Path, help="output directory for the contact sheets")
    parser.add_argument("--learned", action="store_true", help="use multi-view embeddings as well as geometry")
    add_max_calls_option(parser)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with create_indexed_instance(options, options.data / "shrec07", options.learned) as instance:
        report_precision(instance, options.out)
        for noun in ("chair", "humanoid"):
            report_learning_latency(instance, noun, options.max_calls)


if __name__ == "__main__":
    main()
