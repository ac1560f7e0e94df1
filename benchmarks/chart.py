"""The chart of the speed page."""


def draw(ratios, path):
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.3 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#3b6ea5")
    axes.bar_label(bars, fmt="%.1f×", padding=6)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--", label="fastest peer")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("plait's examples per second, over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plait"}):
        figure.savefig(path, metadata={"Date": None})
