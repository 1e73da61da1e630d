"""A request for approval in plain words, and the answer to it. The command spells out control characters."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hedgerow.errors import BadInput, printable
from hedgerow.federation.site import read_config
from hedgerow.formatting import argument, counted, size
from hedgerow.node.approvals import ApprovalRequest, Approvals
from hedgerow.node.budget import Budget
from hedgerow.node.config import SiteConfig
from hedgerow.node.known_sites import KnownSites
from hedgerow.settings import method_named

_WIDTH, _INDENT = 110, 14
_JOBS = {
    "train": "Train a model that predicts {targets}, with the method {method}, and score it. The coordinator and "
    "every site get the model.",
    "check": "Compare the sites' tables, as a dry run for predicting {targets}. No model is trained.",
    "evaluate": "Score the coordinator's model {model} on this site's labels of {targets}.",
    "score": "Compare the column {score} with this site's labels of {targets}. No model is trained.",
    "describe": "Describe the sites' rows taken together, column by column. No model is trained.",
}
_RISK = (
    "The sites stopped it before it sent a statistic. Whoever sees the results could work out some of "
    "those people's values. They may be at any of the sites. Approving lets a run with these very settings go "
    "ahead, as long as this site's file and its earlier runs stay as they are."
)


def pending_text(folder: Path) -> Iterator[str]:
    """Give the lines that describe every request that needs an answer, and note that each has been shown."""
    config = read_config(folder)
    approvals = Approvals(config.work)
    pending = approvals.pending()
    if not pending:
        needed = config.policy.require_approval
        yield "No run is waiting for approval." + ("" if needed else " The policy has require-approval = false.")
    approved = [each for each in approvals.requests() if _was_approved(each, approvals)]
    for place, request in enumerate(pending):
        if place:
            yield ""
        yield f"Request {request.id}, for run {request.run}, came on {request.asked} UTC."
        if approvals.is_silent(request) and not request.risk:
            yield "The coordinator has stopped asking. An answer would hold if it resumed the run."
        for title, text in _parts(request, config, approved[-1] if approved else None):
            yield from _paragraph(title, text)
        command = f"{argument(str(folder))} {request.id}"
        yield f"  Answer with `hedgerow site approve {command}` or `hedgerow site reject {command}`."
        approvals.mark_shown(request)


def answer(folder: Path, name: str | None, approved: bool, standing: bool = False, reason: str = "") -> Iterator[str]:
    """Answer a request, and say what was answered."""
    approvals = Approvals(read_config(folder).work)
    request = approvals.find(name)
    approvals.answer(request, approved, standing, reason)
    terms = request.terms
    what = f"request {request.id}: {terms.job} at {counted(len(terms.sites), 'site')}, in run {request.run}"
    yield f"{'Approved' if approved else 'Rejected'} {what}."
    if request.risk and approved:
        yield "Once every site has approved this risk, the coordinator can start the run again with the same settings."
    if standing:
        yield "Every later run with these very settings, columns and sites goes ahead unasked, on the rows of its day."
        yield f"`hedgerow site reject {argument(str(folder))} {request.id}` ends that."


def _was_approved(request: ApprovalRequest, approvals: Approvals) -> bool:
    given = approvals.answer_to(request)
    return given is not None and given.approved and not request.risk


def _parts(request: ApprovalRequest, config: SiteConfig, last: ApprovalRequest | None) -> Iterator[tuple[str, str]]:
    """Give the title and the text of each paragraph about a request. `last` is the last one that was approved."""
    terms, settings = request.terms, request.terms.settings
    words = {"targets": _names(settings["target"]) or "nothing", "method": settings["method"]}
    if request.risk:
        yield "RISK", f"{request.risk} {_RISK}"
    job = _JOBS.get("score" if settings.get("score") else terms.job, terms.job)
    yield "Job", job.format(model=request.model_id or terms.model[:12], score=repr(settings.get("score")), **words)
    for rule in settings.get("derive", ()):
        yield "Derives", f"The column {rule!r}."
    if settings.get("where"):
        yield "Rows", f"Only those with {_names(settings['where'])}."
    for key, meaning in (("event", "the event ended it"), ("censored", "it ended without the event")):
        if settings.get(key):
            followed = f"{_names(settings['target'])} is a follow-up time, and {_names(settings[key])} says"
            curves = " Survival curves are drawn." if terms.job == "describe" else ""
            yield "Survival", f"{followed} whether {meaning}.{curves}"
    if settings.get("competing"):
        yield "Competing", f"The status {_names(settings['competing'])} is a competing event."
    if settings.get("entry"):
        yield "Entry", f"Each row is followed from the time in {_names([settings['entry']])}."
    if settings.get("weight"):
        is_count = settings["weights"] == "frequency"
        meaning = "counts as that many people, also for the floor" if is_count else "is one person with that weight"
        yield "Weights", f"They are in {_names([settings['weight']])}, and each row {meaning}."
    if settings.get("by"):
        yield "Subgroups", f"Figures are also given for each value of {_names(settings['by'])}."
    if request.problem:
        yield "Problem", f"The run would fail here, and the coordinator would then be told why. {request.problem}"
    if request.file:
        yield "Table", request.file
    if terms.columns:
        yield "Columns", _names(name for name in terms.columns if name not in request.identifiers)
    kept = [name for name in terms.columns if name in request.identifiers]
    if kept:
        yield "Identifiers", f"{_names(kept)}. The names of these columns may leave, and their values do not."
    yield "Other sites", f"{_names(name for name in terms.sites if name != config.name) or 'None'}."
    known = KnownSites(config.work).read()
    for name, key in request.keys.items():
        yield "Key", f"{key} is {name!r}, {_standing_of_key(known.get(name) == key, config)}"
    if not request.risk:  # the run that follows is put to the site as any other
        yield "Sends", _sends(request, config)
    if last is not None and not request.risk:
        yield "Changes", _changes(request, last)
    defaults = _defaults(settings["method"])
    chosen = {key: value for key, value in settings.items() if key not in defaults or defaults[key] != value}
    usual = {key: value for key, value in settings.items() if key not in chosen}
    yield "Settings", _settings(chosen) or "None is changed."
    yield "At default", _settings({key: value for key, value in usual.items() if value not in (None, [])})
    yield "Unset", ", ".join(key for key, value in usual.items() if value in (None, []))


def _standing_of_key(is_pinned: bool, config: SiteConfig) -> str:
    if config.peers is not None:
        return "which must be in `peers`."
    return "as before." if is_pinned else "which is NEW here. Confirm it with that site's people before you approve."


def _sends(request: ApprovalRequest, config: SiteConfig) -> str:
    amount = "An amount that this site's table alone cannot forecast"
    if request.forecast is not None:
        about = "Up to about" if request.terms.job == "train" else "About"
        amount = f"{about} {size(float(f'{request.forecast:.1g}'))}, as forecast from this site's table alone"
    sums = (
        "Its sums are masked, so that the other sites learn only the totals, and the coordinator only the result."
        if request.masked
        else "ITS SUMS ARE NOT MASKED: the coordinator reads this site's own."
    )
    epsilon = request.terms.settings.get("epsilon")
    if epsilon is not None:
        return (
            f"{amount}. All of it is differentially private, with epsilon {epsilon:g} and delta "
            f"{request.terms.settings['delta']:g}. The site's budget so far: "
            f"{Budget(config.work, config.policy).summary() or 'nothing spent, and no limit.'}"
        )
    settings = request.terms.settings
    if request.masked and request.terms.job == "train" and settings["method"] == "tabfedsl":
        sums += " The coordinator also reads each round's mean weights."
    noise = "Most totals have noise." if settings["perturb"] else "THE TOTALS HAVE NO NOISE: rows can be read."
    shown = "shown to all under its name, but for small counts" if config.policy.show_own_figures else "withheld"
    return (
        f"{amount}. {sums} {noise} The result names the columns and their common categories. This site's own counts "
        f"and scores are {shown}."
    )


def _changes(request: ApprovalRequest, last: ApprovalRequest) -> str:
    """Say how a run differs from the last approved one. If they differ a little, their totals can be subtracted."""
    new, old = request.terms, last.terms
    found = []
    if new.job != old.job:
        found.append(f"the job was {old.job}")
    # A request has no columns if the site's file could not be read.
    columns = [("column", old.columns, new.columns)] if old.columns and new.columns else []
    for noun, before, now in (("site", old.sites, new.sites), *columns):
        for verb, names in (("without", set(before) - set(now)), ("with", set(now) - set(before))):
            if names:
                found.append(f"it is now {verb} the {noun} {_names(sorted(names))}")
    found += [
        f"{key} was {_value(old.settings[key])} and is {_value(value)}"
        for key, value in new.settings.items()
        if old.settings.get(key, value) != value
    ]
    if old.model and new.model != old.model:
        found.append("the model is another")
    if request.data != last.data and request.file == last.file:
        found.append("this site's table has changed")
    text = f"Since run {last.run}, the last approved: {'; '.join(found) or 'nothing'}."
    if len(set(new.sites) ^ set(old.sites)) == 1 and new.settings.get("epsilon") is None:
        text += " The two runs' totals could be subtracted, which would give that site's sums away."
    return text


def _defaults(method: str) -> dict[str, Any]:
    with suppress(BadInput):
        return method_named(method).settings.model_construct().as_config()
    return {}


def _settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_value(value)}" for key, value in settings.items())


def _value(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _names(names: Iterable[str]) -> str:
    """List every name, in quotes, so that no name can pass for two or for the end of the list."""
    return ", ".join(map(repr, names))


def _paragraph(title: str, text: str) -> list[str]:
    """Indent a text under its title, so that no text of the coordinator's can pass for a title."""
    head, rest = f"  {title}".ljust(_INDENT), " " * _INDENT
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=head, subsequent_indent=rest, break_on_hyphens=False)
