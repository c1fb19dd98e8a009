"""Summarises a run's results in a few sentences."""

from dre_jax.core.errors import format_choices
from dre_jax.evaluation.scores import MIN_UNIT_COUNT
from dre_jax.explainers import EXPLAINERS
from dre_jax.metrics.registry import METRICS
from dre_jax.report.records import SPLIT_TITLES, Results, format_group_name, get_test_scores

_MAX_LISTED_SCORES = 6


def _count_units(name: str, scores: Results) -> int:
    """Returns the number of independent examples of a metric. Format 1 stored only examples."""
    count = scores.get("units", scores.get("examples", {})).get(name, scores["count"])
    return min(count, scores["groups"][0]["count"]) if name == "worst_group_accuracy" else count


def _describe_change(name: str, results: Results) -> str:
    metric, drop = METRICS[name], results["drop"]
    in_domain, out_of_domain = (metric.format_value(results[split][name]) for split in SPLIT_TITLES)
    unit_count = min(_count_units(name, results[split]) for split in SPLIT_TITLES)
    if unit_count < MIN_UNIT_COUNT or name not in drop["intervals"]:
        return (
            f"{metric.title} has too few independent examples ({unit_count}) for a comparison "
            f"({in_domain} to {out_of_domain})."
        )
    low, high = drop["intervals"][name]
    if low <= 0 <= high:
        return f"{metric.title} shows no significant change ({in_domain} to {out_of_domain})."
    verb = "worsens" if (drop[name] > 0) == metric.higher_is_better else "improves"
    return f"{metric.title} {verb} from {in_domain} to {out_of_domain}."


def _describe_value(name: str, scores: Results) -> str:
    metric, interval = METRICS[name], scores["intervals"].get(name)
    suffix = (
        f" (95% interval {' to '.join(map(metric.format_value, interval))})" if interval else ""
    )
    return f"{metric.title} is {metric.format_value(scores[name])}{suffix}."


def _describe_groups(scores: Results) -> list[str]:
    """Lists the lowest scores by group, domain and subgroup, with their example counts."""
    name = "accuracy" if "accuracy" in scores else "mae"
    metric, sentences = METRICS[name], []
    sections = {
        "group": {format_group_name(group): group for group in scores.get("groups", ())},
        "domain": scores.get("domains", {}),
        "subgroup": scores.get("subgroups", {}),
    }
    for title, entries in sections.items():
        scored = [(key, entry) for key, entry in entries.items() if name in entry]
        if len(scored) > 1:
            scored.sort(key=lambda item: item[1][name], reverse=not metric.higher_is_better)
            items = [
                f"{key} {metric.format_value(e[name])} (n={e['count']:,})" for key, e in scored
            ]
            listed = format_choices(items[:_MAX_LISTED_SCORES])
            order = "" if len(items) <= _MAX_LISTED_SCORES else f", the worst {_MAX_LISTED_SCORES}"
            sentences.append(f"{metric.title} by {title}{order}: {listed}.")
    return sentences


def _describe_diet(diet: Results) -> list[str]:
    sentences = [
        f"DiET's masks retain {diet['kept']:.0%} of the input; the tuned model agrees with the "
        f"original on {diet['agreement']:.1%} of unmasked and "
        f"{diet['masked_agreement']:.1%} of masked inputs."
    ]
    if "iou" in diet:
        name, best_iou = max(diet["baseline_iou"].items(), key=lambda item: item[1])
        sentences.append(
            f"Their IoU is {diet['iou']:.3f}, against {best_iou:.3f} "
            f"for the best post-hoc explainer ({EXPLAINERS[name].title})."
        )
    return sentences


def summarize_results(results: Results) -> list[str]:
    """Returns a heading, then one sentence for each finding.

    A change between domains is reported as significant if its 95% interval excludes zero,
    and each side has at least `MIN_UNIT_COUNT` independent examples.
    """
    scores, drop = get_test_scores(results), results["drop"] or {}
    if drop:
        sentences = [f"From the training domains to {results['test_domain']}:"]
    elif results["out_of_domain"]:
        sentences = ["On the new data:"]
    else:
        sentences = ["In domain, since none was held out:"]
    for name, metric in METRICS.items():
        if metric.in_summary and name in drop:
            sentences.append(_describe_change(name, results))
        elif metric.in_summary and name in scores:
            sentences.append(_describe_value(name, scores))
    sentences += _describe_groups(scores)
    if scores.get("dead_maps"):
        sentences.append(f"{scores['dead_maps']:.0%} of the maps are constant.")
    has_iauc = "iauc" in scores and _count_units("iauc", scores) >= MIN_UNIT_COUNT
    if has_iauc and scores["iauc"] <= scores["random"]["iauc"]:
        sentences.append("The maps' iAUC does not exceed that of random maps.")
    if "kept" in results.get("diet", {}):
        sentences += _describe_diet(results["diet"])
    return sentences
