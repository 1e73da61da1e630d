"""Put a message's run to the site's people, and go on only with their approval.

Until they have given it, what the site answers depends on nothing in its file, not even on whether it can be read.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import included
from hedgerow.data.original import own_names
from hedgerow.data.table import Table
from hedgerow.disclosure.identifiers import certain
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.protocol import AwaitingApproval, Hello, Rejected
from hedgerow.jobs.job import Inputs
from hedgerow.messages import Parts
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.node import columns
from hedgerow.node.approvals import Approvals, Request, Terms, now
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.forecast import expected_bytes
from hedgerow.node.policy import refusal
from hedgerow.storage.records import unpack

_RULE = "require-approval"
Admit = Callable[[Table, Model | None], None]


def require_approval(site: DeployedSite, hello: Hello, parts: Parts, admit: Admit, note: Callable[[str], None]) -> None:
    """Return if the run that this message belongs to is approved. `admit` applies the policy's other rules."""
    site.policy.admit_settings(site.settings, hello.sites, site.masked, names_categories=not site.job.needs_model)
    if site.job.name != "describe":
        site.policy.admit_method(site.settings.method)
    _check_roster(site, hello, parts)
    learner_of(site.settings.method)
    model: Model | None = unpack(parts["model"]) if site.job.needs_model else None
    request, table = _request(site, hello, parts, model)
    approvals, greeting = Approvals(site.config.work), "hello" in parts
    if (answer := approvals.verdict(request)) is not None:
        if greeting or not answer.approved:
            how = "approved" if answer.approved else "rejected"
            standing = f", under the standing approval {answer.request[:8]}" * answer.standing
            note(f"{how} by {answer.by} on {answer.at} UTC{standing}")
        if not answer.approved:
            raise Rejected(f"{site.owner} has rejected the run" + (f": {answer.reason}" if answer.reason else "."))
        return
    if not greeting:
        raise refusal(_RULE, "its approval was withdrawn, or the run or the site's file is not the one approved")
    if approvals.has_ended(request):
        raise refusal(_RULE, "a run of that name has ended. Start a new one")
    if new := not approvals.is_on_file(request):
        approvals.file(_explained(request, site, hello, table, model, admit))
    if new or approvals.is_silent(request):
        note(f"waiting for approval of request {request.id}: {site.job.name} at {hello.sites} sites")
    approvals.renew(request)
    raise AwaitingApproval


def _check_roster(site: DeployedSite, hello: Hello, parts: Parts) -> None:
    """The sites that are approved are those whose keys go into the masks."""
    if len(set(hello.names)) != hello.sites or len(hello.names) != hello.sites or site.name not in hello.names:
        raise refusal(_RULE, "the run does not name each of its sites once, and this one as its site.toml does")
    if "members" in parts and sorted(names := [each.name for each in unpack(parts["members"])]) != sorted(hello.names):
        raise refusal(_RULE, f"it was asked about the sites {listing(hello.names)}, and they are {listing(names)}")


def _request(site: DeployedSite, hello: Hello, parts: Parts, model: Model | None) -> tuple[Request, Table | None]:
    table, names, data, problem = None, [], "", ""
    try:
        table = site.table([column.name for column in model.schema.categorical] if model else ())
        names, data = _columns_read(table, model), table.fingerprint()
    except Exception as error:
        table, problem = None, str(error)
    brought = hashlib.sha256(parts["model"]).hexdigest() if model else ""
    terms = Terms(site.job.name, site.settings.as_config(), sorted(hello.names), names, brought)
    return Request(terms, hello.run, data, problem=problem), table


def _columns_read(table: Table, model: Model | None) -> list[str]:
    """As the file's own header spells them, since a run can rename them."""
    names, group = own_names(table) or {}, table.settings.group
    keys = dict.fromkeys([*table.features, *columns.read_by(table, model), *([name_key(group)] if group else [])])
    return [names.get(key, table.spelling(key)) for key in keys if key in table.columns]


def _explained(
    request: Request, site: DeployedSite, hello: Hello, table: Table | None, model: Model | None, admit: Admit
) -> Request:
    """The request, with what a person needs in order to answer it."""
    path = getattr(site.config, site.job.reads.replace("-", "_"))
    model_id = model.model_id if model else ""
    explain = partial(replace, request, asked=now(), file=str(path or ""), masked=site.masked, model_id=model_id)
    if table is None:
        return explain()
    identifiers: tuple[str, ...] = ()
    forecast, problem = None, ""
    try:
        admit(table, model)
        if site.settings.epsilon is not None:  # it reads all that the codebook lists, and looks for no identifier
            inputs = Inputs(included(table), model, dict, site.policy.limits, admit=lambda _: None)
            return explain(forecast=expected_bytes(site, inputs, hello))
        names = own_names(table) or {}
        identifiers = tuple(names.get(key, key) for key in sorted(certain(site.identifiers(table))))
        if site.settings.where:
            admit(table := included(table), model)
        limits = replace(site.policy.limits, min_sites=1)  # the forecast is a run of this site alone
        inputs = Inputs(table, model, dict, limits, lambda rows: admit(rows, model))
        alone = {site.name: site.job.introduce(inputs, site.identifiers)}
        with suppress(BadInput):  # a table that is too small to be trained on alone
            forecast = expected_bytes(site, replace(inputs, introductions=lambda: alone), hello)
    except Exception as error:
        problem = str(error) if isinstance(error, BadInput) else ""
    return explain(identifiers=identifiers, forecast=forecast, problem=problem)
