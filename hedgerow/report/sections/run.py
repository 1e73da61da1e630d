"""The sections about the run itself: its guarantee, warnings, network, methods and audit trail."""

from hedgerow.report.sections.frame import Section

PRIVACY = Section(
    "privacy",
    "Privacy guarantee",
    """
<div class="answer gain"><strong>{{ "Epsilon %g, delta %g"|format(privacy.epsilon, privacy.delta) }}</strong>
{{ privacy.statement }}</div>
<p class="note">The loss is rho = {{ "%g"|format(privacy.rho) }} in zero-concentrated differential privacy, spent on
{% for tag, share in privacy.shares.items() %}
{{ tag }} ({{ percent(share, 0) }}){{ "." if loop.last else "," }}
{% endfor %}
{{ "The sites shared the noise under their masks." if privacy.shared_noise else "Each site added all the noise." }}
{% if site is defined %}
The network's figures on this page have noise, and this site's own have none.
{% elif not metrics.deployed %}
This run was a simulation. The guarantee does not cover the sites' own files, in the folder beside this one.
{% endif %}</p>
""",
)

WARNINGS = Section(
    "warnings",
    "Warnings",
    """
{% if warnings %}<ul class="warnings">{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% else %}<p>The checks on the data and the scores raised none.</p>{% endif %}
""",
)

NETWORK = Section(
    "network",
    "Network and traffic",
    """
<div class="tiles"><div>Flower rounds<b>{{ counted(metrics.rounds) }}</b></div>
<div>Neighbour hops<b>{{ counted(metrics.hops) }}</b></div>
<div>Most sent by a site<b>{{ size(metrics.bytes_per_site) }}</b></div>
<div>Seconds<b>{{ fixed(metrics.seconds, 1) }}</b></div>
<div>Sums<b>{{ "masked" if metrics.masked else "not masked" }}</b></div></div>
<div class="figures">
<figure><h3>Network</h3>{{ plots.network(metrics.sites|map(attribute="name")|list, metrics.network.links or []) }}
<figcaption>Topology “{{ metrics.network.topology }}”, with {{ counted(metrics.network.link_count, "link") }}
{{- ", too many to draw" if metrics.network.links is none else "" }}. Flower's server carries their messages.
</figcaption></figure>
<figure><h3>Traffic</h3>{{ plots.traffic(metrics.traffic) }}
<figcaption>The most that any site sent in each round.</figcaption></figure>
{% for tag, values in metrics.convergence.items() if values %}
<figure><h3>Convergence: {{ tag }}</h3>{{ plots.convergence(tag, values) }}
<figcaption>{{ "%.3g"|format(values[-1]) }} after {{ counted(values|length, "step") }}.</figcaption></figure>
{% else %}
<figure><h3>Convergence</h3><p class="note">The method iterated nothing across the sites, so there is no curve to
show.</p></figure>
{% endfor %}
</div>
""",
)

METHODS = Section(
    "methods",
    "Methods",
    """
{% for heading, paragraph in methods.items() %}<p><b>{{ heading }}.</b> {{ paragraph }}</p>{% endfor %}
""",
)

AUDIT = Section(
    "audit",
    "Audit trail",
    """
<p>{% if metrics.model_id is defined %}Model <code>{{ metrics.model_id }}</code>, from run{% else %}Run{% endif %}
 <code>{{ metrics.run }}</code>, with
{% for name, version in metrics.versions.items() %}{{ name }} {{ version }}{{ "." if loop.last else ", " }}{% endfor %}
</p>
{% if metrics.privacy is defined %}
<p>The sites were {{ metrics.sites|join(", ", attribute="name") }}.</p>
{% else %}
{% set head %}
<th>Site</th><th class="words">Fingerprint of its data</th><th class="words">Rows left out</th><th>Sent</th>
{% endset %}
{% call(site) parts.long_table(metrics.sites, head) %}
<tr><th>{{ site.name }}</th><td class="words"><code>{{ site.fingerprint }}</code></td><td class="words">
{% for reason, count in metrics.rows_left_out.get(site.name, {}).items() %}{{ counted(count) }}: {{ reason }}<br>
{% else %}
{{ "withheld" if site.bytes is none else "none reported" }}
{% endfor %}
</td><td>{{ "withheld" if site.bytes is none else size(site.bytes) }}</td></tr>
{% endcall %}
{% endif %}
{% if metrics.left_out %}
<h3>Columns left out</h3>
{% set head %}<th>Column</th><th class="words">Why</th>{% endset %}
{% call(column) parts.long_table(metrics.left_out|list, head, noun="column") %}
<tr><th>{{ column }}</th><td class="words">{{ metrics.left_out[column] }}</td></tr>
{% endcall %}
{% endif %}
{{ parts.setting_list(metrics.settings) }}
""",
)
