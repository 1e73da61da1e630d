"""Time to an event, censored on the right. A prediction is a hazard for each interval of an agreed grid."""
