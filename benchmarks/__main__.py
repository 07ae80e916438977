import argparse
import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

NAMES = (
    "als",
    "train",
    "topn",
    "serve",
    "ingest",
    "follow",
    "freshness",
    "quality",
    "replay",
    "kmeans",
    "forest",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    options = parser.parse_args()
    results = []
    for result in import_module(f"benchmarks.{options.name}").run(options.data):
        results.append(asdict(result))
        if not options.json:
            verdict = ""
            if result.target is not None:
                verdict = f" (target {result.target:.3g}: "
                verdict += "met)" if result.ratio >= result.target else "MISSED)"
            print(
                f"{result.case}: ours {result.ours:,.4g}, {result.peer} {result.theirs:,.4g} "
                f"{result.unit}; ratio {result.ratio:.2f}{verdict}",
                flush=True,
            )
    if options.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
