"""python benchmarks/compare.py [--all] [--chart FILE] [WORKLOAD...]: plait beside its peers, in alternating runs."""

import argparse
import contextlib
import statistics
import sys

import workloads
from chart import draw
from measure import LOADERS, Loader

# Each workload's target, and the peers that have been fastest on it.
CASES = {
    "semi": (4, ["tf-tuned", "torch-0"]),
    "mixup": (3.5, ["tf-tuned", "torch-0"]),
    "stems": (1.5, ["tf-tuned", "grain-2"]),
    "product": (2, ["tf-tuned"]),
    "generator": (1, ["torch-0"]),
    "clicks": (4, ["tf-tuned"]),
    "photos": (1.1, ["grain-2", "tf-tuned"]),
    "ragged": (2.5, ["tf-tuned"]),
    "interleave": (1.5, ["tf-tuned"]),
    "gzip": (1, ["tf-tuned"]),
    "single": (1.5, ["tf-tuned"]),
    "crop": (1, ["grain-2", "tf-tuned"]),
    "folder": (1.2, ["spdl-by-hand", "grain-by-hand", "torch-usual"]),
    "recipe": (1.3, ["spdl-by-hand", "grain-by-hand", "torch-usual"]),
    "sound": (3, ["spdl-by-hand", "grain-by-hand", "torch-usual"]),
    "tars": (1.25, ["spdl-by-hand", "grain-by-hand"]),
    "episodes": (1.3, ["spdl-by-hand", "grain-by-hand", "tf-unbatch"]),
    "table": (1.2, ["polars", "pyarrow"]),
    "tokens": (2, ["numpy"]),
    "packing": (1.2, ["numba"]),
}


def every_peer(workload):
    if workload not in ("semi", "mixup", "stems", "product", "generator", "clicks", "photos", "crop"):
        return CASES[workload][1]
    peers = [name for name, (module, *_) in LOADERS.items() if module in ("with_tf", "with_elements")]
    return [name for name in peers if not (workload == "generator" and name.startswith("grain"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(CASES))
    parser.add_argument("--all", action="store_true", help="run every peer, not only the fastest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", help="also draw the ratios in this SVG file")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(CASES):
        parser.error(f"no such workload: {', '.join(unknown)}")
    workloads.make()
    ratios = {}
    print("| workload | plait | peers | ratio | target |\n|---|--:|---|--:|--:|")
    with contextlib.ExitStack() as stack:
        loaders = {name: stack.enter_context(Loader(name)) for name in LOADERS}
        for workload in options.workloads or CASES:
            target, peers = CASES[workload]
            names = ["plait", *(every_peer(workload) if options.all else peers)]
            rounds = [{name: loaders[name].measure("rate", workload) for name in names} for _ in range(options.rounds)]
            rates = {name: statistics.median(found[name] for found in rounds) for name in names}
            ours = rates.pop("plait")
            ratios[workload] = ratio = ours / max(rates.values())
            others = "; ".join(f"{name} {rates[name]:,.0f}" for name in sorted(rates, key=rates.get, reverse=True))
            print(
                f"| {workload} | {ours:,.0f} | {others} | {ratio:.2f}× | {target}×{' missed' * (ratio < target)} |",
                flush=True,
            )
    if options.chart:
        draw(ratios, {name: CASES[name][0] for name in ratios}, options.chart)
    return any(ratio < CASES[name][0] for name, ratio in ratios.items())


if __name__ == "__main__":
    sys.exit(main())
