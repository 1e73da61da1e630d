"""The methods paragraphs. Every sentence follows from the run's own record."""

from hedgerow.errors import listing
from hedgerow.formatting import counted, percent
from hedgerow.jobs.validation.joining import FALSE_DISCOVERY_RATE
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import BLOCKS, Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.report import effects, private, wording
from hedgerow.settings import method_named


def methods_paragraphs(metrics: Json, model: Model) -> dict[str, str]:
    """Each paragraph, by its heading."""
    kind = kind_of(model.schema)
    paragraphs = {
        "Data": _data(metrics, model),
        "Model": [
            model.predictor.describe(),
            *kind.decision_rule(model.schema, metrics["settings"]["threshold"]),
            *([] if "coefficients" in metrics else kind.definitions(model.schema)),
            *_network(metrics),
        ],
        "Validation": _validation(metrics, kind),
        "Baselines": _baselines(metrics, kind),
    }
    return {heading: " ".join(sentences) for heading, sentences in paragraphs.items() if sentences}


def cohort_paragraph(metrics: Json) -> str:
    """How `describe` made its table and curves."""
    if "privacy" in metrics:
        return " ".join([*_rules(metrics["settings"]), private.COHORT_METHODS])
    sentences = [
        *_source(metrics, metrics["cohort"]["rows"]),
        *_rules(metrics["settings"]),
        "No rows were pooled. Counts, means and standard deviations were computed exactly from sums over the sites, "
        "and medians and quartiles from summed histograms.",
    ]
    if metrics["settings"]["min-category-count"] > 1:
        sentences.append(
            f"Cells of {wording.under_floor(metrics)} were suppressed, with those that would give them by subtraction."
        )
    if "survival" in metrics:
        sentences.append(
            "Survival was estimated by the Kaplan-Meier method, with Greenwood's 95% intervals on the log-log scale, "
            "from counts of events and censored rows summed over the sites."
        )
        if metrics["cohort"]["by"]:
            sentences.append("Groups were compared by the log-rank test, on all their rows.")
    return " ".join([*sentences, *_network(metrics)])


def _source(metrics: Json, count: int) -> list[str]:
    """Where the rows came from, and which were set aside. `count` is of those that were used."""
    settings, sites, rows = metrics["settings"], counted(len(metrics["sites"]), "site"), counted(count, "row")
    dropped = "complete_rows" in metrics and metrics["complete_rows"]["dropped"] != 0
    whole = not dropped and "inclusion" not in metrics
    table = f"One table of {rows}" if whole else "One table"
    if settings["sites"]:
        source = f"{table} was dealt to {sites} in a simulation, by the {settings['split']} split."
    elif column := settings.get("site-column"):
        source = f"{table} was split by its column {column!r} into {sites} in a simulation."
    else:
        where = "" if metrics["deployed"] else ", simulated on one machine"
        source = f"The data were {rows if whole else 'held'} at {sites}{where}."
    sentences = [source, *filter(None, [wording.inclusion(metrics)])]
    if "complete_rows" in metrics:
        sentences += [effects.dropped(metrics), *[f"That left {counted(count, 'complete row')}."] * dropped]
    return sentences


def _rules(settings: Json) -> list[str]:
    verbs = {"recode": "recoded", "missing": "read as missing"}
    return [f"Values were {verb} by {listing(settings[key])}." for key, verb in verbs.items() if settings[key]]


def _data(metrics: Json, model: Model) -> list[str]:
    schema, settings = model.schema, metrics["settings"]
    kinds = f", {len(schema.categorical):,} of them categorical" if schema.categorical else ""
    sentences = _source(metrics, schema.rows)
    sentences.append(f"The model reads {counted(len(schema.columns), 'column')}{kinds}.")
    if settings["labelled"] < 1:
        sentences.append(f"All but {settings['labelled'] * 100:g}% of the labels were hidden first.")
    if schema.targets:
        fewest, most = (pick(target.labelled for target in schema.targets) for pick in (min, max))
        labels = counted(most, "label") if fewest == most else f"{fewest:,} to {most:,} labels"
        names = listing(target.name for target in schema.targets)
        one = len(schema.targets) == 1
        sentences.append(f"The target {names} had {labels}." if one else f"The targets {names} had {labels} each.")
    return sentences + _rules(settings)


def _network(metrics: Json) -> list[str]:
    masks = "Exact sums were masked." if metrics["masked"] else "Sums were not masked."
    versions = metrics["versions"]
    return [
        f"The run took {counted(metrics['rounds'], 'round')} of Flower {versions['flwr']}, with Hedgerow "
        f"{versions['hedgerow']} and seed {metrics['settings']['seed']}. {masks}"
    ]


def _validation(metrics: Json, kind: OutcomeKind) -> list[str]:
    validation, group = metrics["validation"], metrics["settings"]["group"]
    if validation["design"] == "none":
        return ["The model was not validated."]
    by_group = f"keeping together the rows that share a value of {group!r}"
    dealt = by_group if group else "dealt at each site, with the copies of a row kept together"
    fits = validation["fits"]
    designs = {
        "folds": f"Scores come from {fits}-fold cross-validation, {dealt}.",
        "hold-out": f"Scores come from a hold-out of about a fifth of the labelled rows, {dealt}.",
        "leave-site-out": "Each site's rows were scored by a model fitted without any of that site's labels."
        + (f" The sites were left out in {fits} groups." if fits < len(metrics["sites"]) else ""),
    }
    scored = counted(validation["rows"], "row") + (f" in {counted(validation['groups'], 'group')}" if group else "")
    return [
        designs[validation["design"]],
        f"This scored {scored}. A scored row's label took no part in the weights, penalty or calibration that scored "
        "it, though its other columns were available as unlabelled data. The saved model was fitted on all the labels.",
        f"Intervals are 95% intervals, from a jackknife over {BLOCKS} blocks of {'groups' if group else 'rows'}"
        f"{kind.other_intervals}. They cover the sampling of the scored rows, and not the "
        "variation of refitting, so on a small table they understate the uncertainty about the saved model.",
    ]


def _baselines(metrics: Json, kind: OutcomeKind) -> list[str]:
    if "baselines" not in metrics:
        return []
    validation, method = metrics["validation"], method_named(metrics["settings"]["method"])
    sentences = [f"The baselines were scored on the same rows. The {kind.null_name} baseline reads only the labels."]
    if logistic := validation.get("logistic"):
        sentences.append(
            f"Ridge logistic regression on the standardised columns was fitted across the sites in "
            f"{counted(logistic['sums'], 'exchange')}, with a fixed penalty."
        )
    elif linear := validation.get(kind.linear_name):
        sentences.append(
            f"A linear model of the standardised columns was fitted under the same likelihood across the sites, in "
            f"{counted(linear['sums'], 'exchange')}, with the ridge penalty that the evidence supports."
        )
    elif (other := method.baselines.get("logistic")) and metrics["settings"]["outcome"] in method_named(other).outcomes:
        sentences.append(f"The table was too wide for the {kind.linear_name} baseline.")
    if "joining" in metrics:
        folds = ", in five local folds" if validation["design"] == "leave-site-out" else ""
        scores = " and ".join(title.lower() for title, _ in kind.deciding.values())
        sentences.append(
            f"Each site adapted the joint model to its own training labels{folds}, and fitted a model of its own to "
            f"them: a penalised linear one or, where that might not do, the better of that and the default "
            f"{method.local_baseline} on the scored rows. A verdict rests on paired t-tests of their {scores}, with "
            f"the false discovery rate held at {percent(FALSE_DISCOVERY_RATE, 0)} over the sites and targets "
            "(Benjamini-Hochberg). A gain also needs the adapted model to beat each site's constant predictions."
        )
    return sentences
