"""Turns results into what people read: the figures of `metrics.json`, sentences, plots and `report.html`."""
