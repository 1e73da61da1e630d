"""Writes the methods paragraphs of each page, by their headings. Every sentence follows from the run's own record."""

from hedgerow.errors import listing
from hedgerow.formatting import counted, percent, size
from hedgerow.jobs.validation.joining import FALSE_DISCOVERY_RATE
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.report import wording
from hedgerow.settings import method_named


def of_training(metrics: Json, model: Model) -> dict[str, str]:
    """Say what a model was trained on, what it is, and how it and its baselines were scored."""
    schema, kind = model.schema, kind_of(model.schema)
    about_model = [model.predictor.describe(), *kind.decision_rule(schema, metrics["settings"]["threshold"])]
    if "coefficients" not in metrics:
        about_model += kind.definitions(schema)
    return _paragraphs(
        Data=_data(metrics, model),
        Model=[*about_model, _network(metrics)],
        Validation=[*_validation(metrics, kind), *_meta_analysis(metrics)],
        Baselines=_baselines(metrics, kind),
    )


def of_evaluation(metrics: Json) -> dict[str, str]:
    """Say on which rows a saved model or an existing score was scored, and how."""
    settings, evaluated = metrics["settings"], metrics["evaluation"]
    subject = f"The score {evaluated['column']!r}" if "column" in evaluated else "The saved model"
    analysis = [f"{subject} was scored as it stands. Nothing was refitted, and no rows were pooled."]
    if any(scores.get("calibration_intercept") is not None for scores in metrics["scores"].values()):
        analysis.append(
            "The calibration slope is that of a logistic regression of the outcome on the predicted log-odds, and the "
            "calibration intercept is that regression's with the slope held at 1."
        )
    noise = ", and include the noise on the sums" if settings["perturb"] else ""
    analysis.append(f"The 95% intervals take {'groups' if settings['group'] else 'rows'} as independent{noise}.")
    if "column" not in evaluated:
        analysis.append("Nothing checked that the rows were new to the model.")
    return _paragraphs(
        Data=[*_source(metrics, metrics["validation"]["rows"]), *_rules(settings)],
        Analysis=[*analysis, *_meta_analysis(metrics), _network(metrics)],
    )


def _meta_analysis(metrics: Json) -> list[str]:
    if "meta_analysis" not in metrics:
        return []
    return [
        "The sites' scores were pooled by a random-effects meta-analysis, with Paule and Mandel's variance between "
        "sites and Student's t for the 95% confidence and prediction intervals. An AUC or a C-index was pooled on the "
        "logit scale, and a ratio or an RMSE on the log scale."
    ]


def of_private_training(metrics: Json, model: Model) -> dict[str, str]:
    """Say how a model was trained under differential privacy."""
    noise = (
        "The sites agreed their columns, ranges and categories in a codebook beforehand. They clipped what each row "
        "adds to a sum, and added discrete Gaussian noise from OpenDP before sending it."
    )
    rounds, sent = counted(metrics["rounds"], "round"), size(metrics["bytes_per_site"])
    cost = f"The run took {rounds}, and a site sent at most {sent}."
    return _paragraphs(Data=[noise], Model=[model.predictor.describe(), cost])


def of_cohort(metrics: Json) -> dict[str, str]:
    """Say how `describe` made its table and curves."""
    analysis = [
        "No rows were pooled. Counts, means, standard deviations and quartiles were computed from sums over the sites."
    ]
    if metrics["cohort"].get("has_noisy_means"):
        analysis.append("Where exact sums could have shown one person's values, sums with added noise were used.")
    step = metrics["cohort"].get("rounded_to") or 1
    if step > 1:
        analysis.append(f"Small cells were suppressed, and the other counts were rounded to multiples of {step}.")
    settings, weight = metrics["settings"], metrics["cohort"].get("weighted_by")
    if weight:
        analysis.append(f"Counts are of rows, and all else was weighted by the sampling weights in {weight!r}.")
    elif settings.get("weight"):
        analysis.append(f"Each row counted as often as its frequency in {settings['weight']!r}.")
    if "survival" in metrics:
        analysis += _curves(settings, is_weighted=bool(weight), has_groups=bool(metrics["cohort"]["by"]))
    return _paragraphs(
        Data=[*_source(metrics, metrics["cohort"]["rows"]), *_rules(metrics["settings"])],
        Analysis=[*analysis, _network(metrics)],
    )


def _curves(settings: Json, is_weighted: bool, has_groups: bool) -> list[str]:
    estimate, variance, hazards = "Survival was estimated by the Kaplan-Meier method", "Greenwood's", "Groups"
    if settings.get("competing"):
        estimate = "Cumulative incidence was estimated by the Aalen-Johansen method"
        estimate += f", with {listing(settings['competing'])} as competing"
        variance, hazards = "the delta method's", "The groups' cause-specific hazards"
    sentences = [
        f"{estimate}, from counts of events and censored rows summed over the sites.",
        f"The 95% intervals are {'robust ones' if is_weighted else variance}, on the log-log scale.",
    ]
    if settings.get("entry"):
        sentences.append(f"Each row was at risk only after its entry time in {settings['entry']!r}.")
    if has_groups and not is_weighted:
        sentences.append(f"{hazards} were compared by the log-rank test, on all their rows.")
    return sentences


def of_private_cohort(metrics: Json) -> dict[str, str]:
    """Say how `describe` made its table under differential privacy."""
    analysis = (
        "No rows were pooled. The sites agreed their columns, ranges and categories in a codebook, and clipped their "
        "numbers to its ranges. They added discrete Gaussian noise from OpenDP to their counts, to their sums of "
        "values and squares, and to the histograms of 64 cells that give the medians and quartiles."
    )
    return _paragraphs(Data=_rules(metrics["settings"]), Analysis=[analysis])


def _paragraphs(**by_heading: list[str]) -> dict[str, str]:
    return {heading: " ".join(sentences) for heading, sentences in by_heading.items() if sentences}


def _source(metrics: Json, used: int) -> list[str]:
    """Say where the rows came from, and which were set aside before so many were `used`."""
    settings = metrics["settings"]
    sites, rows = counted(len(metrics["sites"]), "site"), counted(used, "row")
    any_dropped = "complete_rows" in metrics and metrics["complete_rows"]["dropped"] != 0
    all_used = not any_dropped and "inclusion" not in metrics
    table = f"One table of {rows}" if all_used else "One table"
    if settings["sites"]:
        sentences = [f"{table} was dealt to {sites} in a simulation, by the {settings['split']} split."]
    elif settings.get("site-column"):
        sentences = [f"{table} was split by its column {settings['site-column']!r} into {sites} in a simulation."]
    else:
        where = "" if metrics["deployed"] else ", whose files were analysed on one machine"
        sentences = [f"The data were {rows if all_used else 'held'} at {sites}{where}."]
    if "inclusion" in metrics:
        sentences.append(wording.inclusion(metrics))
    if "complete_rows" in metrics:
        sentences.append(wording.missing_cells(metrics))
    if any_dropped:
        sentences.append(f"That left {counted(used, 'row' if settings.get('impute') else 'complete row')}.")
    return sentences


def _rules(settings: Json) -> list[str]:
    verbs = {"recode": "recoded", "missing": "read as missing"}
    rules = [f"Values were {verb} by {listing(settings[key])}." for key, verb in verbs.items() if settings[key]]
    derived = settings.get("derive")
    return [*rules, f"Each site derived {listing(derived, len(derived))}."] if derived else rules


def _data(metrics: Json, model: Model) -> list[str]:
    schema, settings = model.schema, metrics["settings"]
    kinds = f", {len(schema.categorical):,} of them categorical" if schema.categorical else ""
    sentences = _source(metrics, schema.rows)
    sentences.append(f"The model reads {counted(len(schema.columns), 'column')}{kinds}.")
    if settings["labelled"] < 1:
        sentences.append(f"All but {settings['labelled'] * 100:g}% of the labels were hidden first.")
    if schema.targets:
        counts = [target.labelled for target in schema.targets]
        fewest, most = min(counts), max(counts)
        labels = counted(most, "label") if fewest == most else f"{fewest:,} to {most:,} labels"
        names = listing(target.name for target in schema.targets)
        if len(schema.targets) == 1:
            sentences.append(f"The target {names} had {labels}.")
        else:
            sentences.append(f"The targets {names} had {labels} each.")
    return sentences + _rules(settings)


def _network(metrics: Json) -> str:
    masks = "Sums were masked." if metrics["masked"] else "Sums were not masked."
    versions = metrics["versions"]
    return (
        f"The run took {counted(metrics['rounds'], 'round')} of Flower {versions['flwr']}, with Hedgerow "
        f"{versions['hedgerow']} and seed {metrics['settings']['seed']}. {masks}"
    )


def _validation(metrics: Json, kind: OutcomeKind) -> list[str]:
    validation, group = metrics["validation"], metrics["settings"]["group"]
    if validation["design"] == "none":
        return ["The model was not validated."]
    scored, fits = counted(validation["rows"], "row"), validation["fits"]
    dealt = "dealt at each site, with the copies of a row kept together"
    if group:
        scored += f" in {counted(validation['groups'], 'group')}"
        dealt = f"keeping together the rows that share a value of {group!r}"
    if validation["design"] == "folds":
        design = f"Scores come from {fits}-fold cross-validation, {dealt}."
    elif validation["design"] == "hold-out":
        design = f"Scores come from a hold-out of about a fifth of the labelled rows, {dealt}."
    else:
        design = "Each site's rows were scored by a model fitted without any of that site's labels."
        if fits < len(metrics["sites"]):
            design += f" The sites were left out in {fits} groups."
    return [
        design,
        f"This scored {scored}. A scored row's label took no part in the weights, penalty or calibration that scored "
        "it, though its other columns were available as unlabelled data. The saved model was fitted on all the labels.",
        f"Intervals are 95% intervals that take {'groups' if group else 'rows'} as independent"
        f"{', and include the noise on the sums' if metrics['settings'].get('perturb') else ''}. "
        "They cover the sampling of the scored rows, and not the "
        "variation of refitting, so on a small table they understate the uncertainty about the saved model.",
    ]


def _baselines(metrics: Json, kind: OutcomeKind) -> list[str]:
    if "baselines" not in metrics:
        return []
    settings, validation = metrics["settings"], metrics["validation"]
    method = method_named(settings["method"])
    linear_method = method.baselines.get("logistic")
    sentences = [f"The baselines were scored on the same rows. The {kind.null_name} baseline reads only the labels."]
    if "logistic" in validation:
        sentences.append(
            f"Ridge logistic regression on the standardised columns was fitted across the sites in "
            f"{counted(validation['logistic']['sums'], 'exchange')}, with a fixed penalty."
        )
    elif kind.linear_name in validation:
        sentences.append(
            f"A linear model of the standardised columns was fitted under the same likelihood across the sites, in "
            f"{counted(validation[kind.linear_name]['sums'], 'exchange')}, with the ridge penalty that the evidence "
            "supports."
        )
    elif linear_method and settings["outcome"] in method_named(linear_method).outcomes:
        sentences.append(f"The table was too wide for the {kind.linear_name} baseline.")
    if "joining" in metrics:
        folds = ", in five local folds" if validation["design"] == "leave-site-out" else ""
        scores = " and ".join(kind.formats[key].name for key in kind.deciding)
        sentences.append(
            f"Each site adapted the joint model to its own training labels{folds}, and fitted a model of its own to "
            f"them: a penalised linear one or, where that might not do, the better of that and the default "
            f"{method.local_baseline} on the scored rows. A verdict rests on paired t-tests of their {scores}, with "
            f"the false discovery rate held at {percent(FALSE_DISCOVERY_RATE, 0)} over the sites and targets "
            "(Benjamini-Hochberg). A gain also needs the adapted model to beat each site's constant predictions."
        )
    return sentences
