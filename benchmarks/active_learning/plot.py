"""The plot of accuracy against the label count."""

from matplotlib.figure import Figure

from benchmarks.active_learning import protocol
from benchmarks.active_learning.tables import compute_mean, select_best_peer
from benchmarks.storage import REPOSITORY_ROOT

PLOT_PATH = REPOSITORY_ROOT / "docs" / "pictures" / "active-learning.png"


def draw_curves() -> None:
    """Write each method's mean over the eight shifts and three seeds to `PLOT_PATH`."""
    models, curve_rows = protocol.MODEL_RESULTS.read_rows(), protocol.CURVE_RESULTS.read_rows()
    peer, counts = select_best_peer(curve_rows), protocol.LABEL_COUNTS
    model_label = f"Its saved Keras model ({len({row['seed'] for row in models})} of the seeds)"
    figure = Figure((7.5, 4.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    accuracies, saved_accuracy = 100 * compute_mean(curve_rows, "learner"), 100 * compute_mean(models, "saved_model")
    axes.plot(counts, accuracies, "-o", c="#2563eb", lw=2.5, ms=4, label="kd.ActiveLearner")
    axes.plot(protocol.HEADLINE_LABEL_COUNT, saved_accuracy, "*", c="#181d27", ms=12, label=model_label)
    for name, style, color, label in (
        (peer, "-", "#15803d", f"scikit-activeml, best of three ({protocol.PEER_STRATEGIES[peer]})"),
        ("margin", "-", "#e8710a", "Logistic regression, margin sampling"),
        ("random", "-", "#5d6677", "Logistic regression, random labels"),
        ("pooled_random", "--", "#5d6677", "The same on the backbone's pooled features"),
    ):
        axes.plot(counts, 100 * compute_mean(curve_rows, name)[: len(counts)], style, c=color, label=label)
    axes.set(xlabel="Labelled target images", ylabel="Accuracy on held-out target images (%)", xticks=counts)
    axes.set_title("Mean of plants, waste, sar and steel, both ways, three seeds", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(PLOT_PATH)
