"""python benchmarks/compare.py [--all] [--chart FILE] [WORKLOAD...]: plait beside its peers, in alternating runs."""

import argparse
import contextlib
import statistics

import workloads
from chart import draw
from measure import LOADERS, Loader

# Each workload's peers: those that have been fastest on it.
CASES = {
    "semi": ["tf-tuned", "torch-0"],
    "mixup": ["tf-tuned", "torch-0"],
    "stems": ["tf-tuned", "grain-2"],
    "product": ["tf-tuned"],
    "generator": ["torch-0"],
    "clicks": ["tf-tuned"],
    "photos": ["spdl-by-hand", "grain-by-hand", "tf-tuned"],
    "ragged": ["tf-tuned"],
    "interleave": ["tf-tuned"],
    "gzip": ["tf-tuned"],
    "single": ["tf-tuned"],
    "padded": ["tf-tuned"],
    "crop": ["grain-2", "tf-tuned"],
    "folder": ["spdl-by-hand", "grain-by-hand", "torch-usual"],
    "recipe": ["spdl-by-hand", "grain-by-hand", "torch-usual"],
    "sound": ["spdl-by-hand", "grain-by-hand", "torch-usual"],
    "tars": ["spdl-by-hand", "grain-by-hand"],
    "episodes": ["spdl-by-hand", "grain-by-hand", "tf-unbatch"],
    "table": ["polars", "pyarrow"],
    "tokens": ["numpy"],
    "packing": ["numba"],
}


def every_peer(workload):
    if workload not in ("semi", "mixup", "stems", "product", "generator", "clicks", "photos", "crop"):
        return CASES[workload]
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
    print("| workload | plait | peers | ratio |\n|---|--:|---|--:|")
    with contextlib.ExitStack() as stack:
        loaders = {name: stack.enter_context(Loader(name)) for name in LOADERS}
        for workload in options.workloads or CASES:
            names = ["plait", *(every_peer(workload) if options.all else CASES[workload])]
            rounds = [{name: loaders[name].measure("rate", workload) for name in names} for _ in range(options.rounds)]
            rates = {name: statistics.median(found[name] for found in rounds) for name in names}
            ours = rates.pop("plait")
            ratios[workload] = ratio = ours / max(rates.values())
            others = "; ".join(f"{name} {rates[name]:,.0f}" for name in sorted(rates, key=rates.get, reverse=True))
            print(f"| {workload} | {ours:,.0f} | {others} | {ratio:.2f}× |", flush=True)
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
