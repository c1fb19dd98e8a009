"""Generates the result tables of `results.md` from the files in `results/`.

The text between `<!-- table: NAME -->` and `<!-- end table -->` is replaced by `TABLES[NAME]()`.
"""

import csv
import functools
import json
import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = DOCS_DIRECTORY / "results"
PAGE = DOCS_DIRECTORY / "results.md"

# Table and column names in the CSV files of `dre table`.
MEAN_TABLE = "Mean over held-out domains"
ACCURACY = "Accuracy ↑ (%)"
AUROC = "AUROC ↑"
MAE = "MAE ↓"
DEC = "DEC ↓"
RELATIVE_DEC = "DEC relative to ERM ↓"
CONSTANT_MAPS = "Constant maps ↓ (%)"
IAUC = "iAUC ↑"
ENERGY_IN_MASK = "Energy in mask ↑ (%)"
PACS_DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
DEMO_DRE = "dre dre.consistency=10.0 dre.sparsity=2.0"

type Table = list[list[str]]
"""A header row followed by data rows."""


@functools.cache
def read_csv(name: str) -> list[dict[str, str]]:
    with (RESULTS_DIRECTORY / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(name: str) -> dict:
    return json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text())


def get_record(sweep: str, row: str, column: str, table: str = MEAN_TABLE) -> dict[str, str]:
    records = {(entry["table"], entry["row"], entry["column"]): entry for entry in read_csv(sweep)}
    return records[table, row, column]


def format_cells(sweep: str, row: str, columns: list[str], table: str = MEAN_TABLE) -> list[str]:
    """Formats each value with its standard error, which single-seed rows do not have."""
    records = [get_record(sweep, row, column, table) for column in columns]
    return [
        " ± ".join(filter(None, (record["value"], record["standard_error"]))) for record in records
    ]


def build_frozen_table(sweep: str, metric: str, domains: list[str]) -> Table:
    return [[metric, *domains, "mean"]] + [
        [f"`{method}`", *format_cells(sweep, method, [*domains, "mean"], metric)]
        for method in ("erm", "group_dro", "dfr", "dre_masked")
    ]


def build_demo_table() -> Table:
    columns = [ACCURACY, DEC, ENERGY_IN_MASK, IAUC, CONSTANT_MAPS]
    rows = {
        "`erm`": "erm",
        "`dre` without consistency": "dre dre.consistency=0.0 dre.sparsity=2.0",
        "`dre` without sparsity": "dre dre.consistency=10.0 dre.sparsity=0.0",
        "`dre`": DEMO_DRE,
        "`erm_plus`": "erm_plus",
        "`dre_plus`": "dre_plus",
    }
    return [["Method", *columns]] + [
        [label, *format_cells("demo", row, columns)] for label, row in rows.items()
    ]


def build_transfer_table() -> Table:
    metrics = {"energy_in_mask": "Energy in mask ↑", "iou": "IoU ↑", "dec": DEC}
    return [["Explainer", "Method", *metrics.values()]] + [
        [f"`{record['explainer']}`", f"`{record['method']}`"]
        + [
            f"{float(record[f'{metric} mean']):.3f} ± {float(record[f'{metric} sem']):.3f}"
            for metric in metrics
        ]
        for record in read_csv("transfer")
        if record["explainer"] != "grad_cam"
    ]


def build_pacs_table() -> Table:
    domains = [*PACS_DOMAINS, "mean"]
    columns = [RELATIVE_DEC, CONSTANT_MAPS, IAUC]
    single_seed = ("dre_release", "mixup", "group_dro", "vrex", "irm", "cgc", "coral")
    rows = {
        **{f"`{method}`": ("pacs", method) for method in ("erm", "dre", "erm_plus", "dre_plus")},
        "`dre`, consistency 8": ("pacs_weight_8", "dre"),
        "`dre_plus`, consistency 8, restyle 0": ("pacs_weight_8", "dre_plus"),
        **{f"`{method}`": ("pacs", method) for method in single_seed},
    }
    return [[ACCURACY, *domains, *columns]] + [
        [label, *format_cells(sweep, row, domains, ACCURACY), *format_cells(sweep, row, columns)]
        for label, (sweep, row) in rows.items()
    ]


def build_birds_table() -> Table:
    labels = {
        "erm, plain": "`erm`, with `train.head_steps=0` and `train.average_from=-1`",
        **{method: f"`{method}`" for method in ("erm", "dre", "dre_plus")},
    }
    table = [["Method", ACCURACY, DEC, ENERGY_IN_MASK, IAUC, CONSTANT_MAPS]]
    for method, results in read_json("birds").items():
        scores = results["out_of_domain"]
        table.append(
            [
                labels[method],
                f"{100 * scores['accuracy']:.1f}",
                f"{scores['dec']:.3f}",
                f"{100 * scores['energy_in_mask']:.0f}",
                f"{scores['iauc']:.2f}",
                f"{100 * scores['dead_maps']:.1f}",
            ]
        )
    return table


def build_causal_table() -> Table:
    columns = [MAE, "Scientific consistency ↑", DEC]
    return [["Method", *columns]] + [
        [f"`{method}`", *format_cells("causal", method, columns)] for method in ("erm", "dre")
    ]


def build_tabular_table() -> Table:
    task_metrics = {"heart": ACCURACY, "cropland": MAE, "urban": MAE}
    return [["Data", "Method", "Task metric", "Value", DEC, CONSTANT_MAPS]] + [
        [
            sweep.title(),
            f"`{method}`",
            metric,
            *format_cells(sweep, method, [metric, DEC, CONSTANT_MAPS]),
        ]
        for sweep, metric in task_metrics.items()
        for method in ("erm", "dre")
    ]


def build_diet_table() -> Table:
    runs = {
        "`hard_mnist:small`": "hard_mnist",
        "`demo:diet`": "demo_diet",
        "X-rays, noise 5%": "chest_xray_5",
        "X-rays, noise 30%": "chest_xray_30",
    }
    baselines = {
        "input_gradient": "Input gradient",
        "smooth_grad": "SmoothGrad",
        "grad_cam": "Grad-CAM",
    }
    table = [["Run", "DiET", *baselines.values(), "Agreement, clean / erased", "Pixels kept"]]
    for label, name in runs.items():
        results = read_json(name)
        table.append(
            [
                label,
                f"{results['iou']:.3f}",
                *(f"{results['baseline_iou'][baseline]:.3f}" for baseline in baselines),
                f"{results['agreement']:.1%} / {results['masked_agreement']:.1%}",
                f"{results['kept']:.0%}",
            ]
        )
    return table


TABLES = {
    "pacs_frozen": lambda: build_frozen_table("pacs_frozen", ACCURACY, PACS_DOMAINS),
    "tuberculosis": lambda: build_frozen_table("tuberculosis", AUROC, ["montgomery", "shenzhen"]),
    "demo": build_demo_table,
    "transfer": build_transfer_table,
    "pacs": build_pacs_table,
    "birds": build_birds_table,
    "causal": build_causal_table,
    "tabular": build_tabular_table,
    "diet": build_diet_table,
}


def format_markdown(table: Table) -> str:
    header, *rows = (f"| {' | '.join(cells)} |" for cells in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def render_page(page: Path) -> str:
    """Returns the text of `page` with its tables regenerated."""
    return re.sub(
        r"(<!-- table: (\w+) -->).*?(<!-- end table -->)",
        lambda match: "\n\n".join([match[1], format_markdown(TABLES[match[2]]()), match[3]]),
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(render_page(PAGE), encoding="utf-8")
