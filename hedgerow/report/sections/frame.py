"""What surrounds the sections of every page: the header, the links to them and the style sheet."""

from dataclasses import dataclass

from markupsafe import Markup


@dataclass(frozen=True)
class Section:
    """One section of a page: the `anchor` that links lead to, its `title`, and the `template` of its body."""

    anchor: str
    title: str
    template: str


FRAME = """\
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ header.title }}: Hedgerow report</title><style>{{ style }}</style></head>
<body><main>
<header><p class="kicker">{{ header.kind }}</p><h1>{{ header.title }}</h1>
<p class="quiet">{{ header.facts|join(" · ") }}</p>
{% if header.lead %}<p>{{ header.lead }}</p>{% endif %}
<nav>{% for section, _ in sections %}<a href="#{{ section.anchor }}">{{ section.title }}</a>{% endfor %}</nav></header>
{% for section, body in sections %}
<section id="{{ section.anchor }}"><h2>{{ section.title }}</h2>
{{ body }}
</section>
{% endfor %}
</main></body></html>
"""

STYLE = Markup("""
:root { --ink: #1d2a26; --quiet: #5b6964; --rule: #dde4e0; --wash: #f4f7f5; --green: #1f6f54; --amber: #a85f00;
  --blue: #3d6bb3; --red: #a8322d; }
* { box-sizing: border-box; }
body { margin: 0; background: #fff; color: var(--ink); overflow-wrap: break-word;
  font: 15px/1.5 -apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, "Liberation Sans", Arial, sans-serif; }
main { max-width: 1080px; margin: 0 auto; padding: 32px 28px 64px; }
h1 { font-size: 28px; line-height: 1.2; margin: 4px 0 6px; }
h2 { font-size: 20px; margin: 36px 0 12px; padding-top: 14px; border-top: 2px solid var(--ink); }
h3 { font-size: 15px; margin: 24px 0 4px; }
h2, h3 { break-after: avoid; }
p, li { max-width: 52em; margin: 6px 0; }
a { color: var(--green); }
code { font: 12.5px ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; overflow-wrap: anywhere; }
header + section h2 { margin-top: 20px; }
nav { display: flex; flex-wrap: wrap; gap: 2px 18px; margin-top: 10px; font-size: 13px; }
.kicker { margin: 0; color: var(--green); font-size: 12px; font-weight: 700; letter-spacing: .08em;
  text-transform: uppercase; }
.quiet, .note, small, figcaption { color: var(--quiet); }
.note, figcaption { font-size: 13px; max-width: 70em; }
.answer { padding: 12px 18px; border-left: 4px solid var(--quiet); background: var(--wash); }
.answer strong { display: block; font-size: 19px; }
.answer.gain { border-color: var(--green); }
.answer.fault { border-color: var(--red); }
.answer p { max-width: none; }
.warnings { margin: 0; padding: 8px 18px 8px 34px; border-left: 4px solid var(--amber); background: #fdf8ef; }
.warnings li { max-width: none; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px; margin: 12px 0; }
.tiles div { padding: 10px 14px; background: var(--wash); font-size: 13px; }
.tiles b { display: block; font-size: 24px; line-height: 1.25; }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 8px; border-bottom: 1px solid var(--rule); text-align: right; line-height: 1.3; }
td { white-space: nowrap; }
thead th { border-color: var(--quiet); color: var(--quiet); font-size: 12px; vertical-align: bottom; }
tbody th { min-width: 7em; max-width: 18em; font-weight: 500; overflow-wrap: anywhere; }
th:first-child, .words { text-align: left; white-space: normal; }
.middle { text-align: center; }
tr { break-inside: avoid; }
td small, .tiles small { display: block; font-size: 11.5px; }
.total th, .total td { background: var(--wash); font-weight: 700; }
.total small, .joining .total td { font-weight: 400; }
.chosen td, .chosen th { background: #e2f1ea; font-weight: 700; }
.tight th, .tight td { padding: 1.5px 8px; }
.tight tbody th { min-width: 0; }
.cohort { width: auto; min-width: min(560px, 100%); border-block: 1.5px solid var(--ink); margin-bottom: 8px; }
.cohort td { padding: 2px 12px; border: 0; }
.cohort thead th { padding: 5px 12px; color: var(--ink); }
.cohort td:first-child { min-width: 11em; max-width: 24em; text-align: left; white-space: normal;
  overflow-wrap: anywhere; }
.cohort .column td { padding-top: 5px; border-top: 1px solid var(--rule); }
.subgroups { margin-bottom: 18px; }
.joining { margin-top: 12px; }
.joining thead th:first-child { width: 25%; }
.joining thead th:nth-child(2) { width: 6%; }
.joining thead th:last-child { width: 140px; }
.joining td { padding-block: 3px; }
.mark { padding: 2px 9px; border-radius: 10px; background: #e9edeb; color: #46534e; font-size: 12px; font-weight: 600;
  white-space: nowrap; }
.mark.gain { background: var(--green); color: #fff; }
.mark.loss { background: #f8e3e1; color: var(--red); }
.mark.mixed, .mark.few { background: #faecd2; color: #7d4700; }
.mark.few { padding: 1px 6px; font-size: 11px; }
.figures, .pair { display: grid; gap: 8px 28px; }
.figures { grid-template-columns: repeat(auto-fill, minmax(min(280px, 100%), 1fr)); }
.pair { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
figure { min-width: 0; margin: 0; break-inside: avoid; }
.narrow .plot { max-width: 360px; }
details { margin: 10px 0; }
summary { color: var(--green); font-weight: 600; cursor: pointer; }
details[open] > summary { margin-bottom: 8px; }
details.target { padding: 8px 0; margin: 0; border-bottom: 1px solid var(--rule); }
.settings { columns: 240px; padding: 0; list-style: none; }
.settings li { margin: 0; }
.plot { display: block; width: 100%; overflow: visible; }
.inline { width: 100px; height: 28px; vertical-align: middle; }
svg text { fill: var(--quiet); font-size: 11.5px; }
.forest { min-width: 640px; max-width: 960px; }
svg .term { fill: var(--ink); font-size: 13px; }
svg .strong { font-weight: 700; }
svg .small { font-size: 9px; }
svg .on-dark { fill: #fff; }
svg .on-light { fill: var(--ink); }
.grid { stroke: var(--rule); }
.reference { stroke: #97a39e; stroke-dasharray: 3 3; }
.link { stroke: #97a39e; }
.whisker { stroke: var(--green); stroke-width: 1.5; }
.whisker.strong { stroke-width: 3; }
.dot, .bar { fill: var(--green); }
.curve { fill: none; stroke: currentColor; stroke-width: 1.3; stroke-linejoin: round; }
.curve.model { stroke-width: 2.4; }
.curve.thick { stroke-width: 2; }
.band { fill: currentColor; opacity: .12; }
.curve.logistic { stroke-dasharray: 5 3; }
.model { color: var(--green); }
.own { color: var(--amber); }
.logistic { color: var(--blue); }
.cutoff { color: var(--red); }
.key { display: inline-block; width: 18px; margin-right: 6px; border-top: 3px solid; vertical-align: middle; }
.key.logistic { border-top-style: dotted; }
@media print {
  body { zoom: .7; print-color-adjust: exact; }
  main { max-width: none; padding: 0; }
  nav { display: none; }
  details.target::details-content { content-visibility: visible; }
}
""")
