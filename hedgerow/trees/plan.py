"""Sizes the trees and their noise by the table."""

from dataclasses import dataclass

from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.outcomes import kind_of

K = {
    "cutgain": 2.0,
    "nv": 1.0,
    "sub": 1.0,
    "per": 6,
    "life": 8,
    "leaves": 8,
    "columns": 2,
    "cells": 48,
    "mincuts": 4,
    "maxcuts": 31,
    "rate": 2.0,
    "mom": 0.6,
    "last": 1.0,
    "penalty": 4.0,
    "gain": 2.0,
    "minw": 2.0,
    "minwn": 0.5,
    "sn": 16.0,
    "ln": 8.0,
    "floor": 0.25,
    "decay": 0.7,
    "explore": 0.3,
    "lam2": 1.0,
    "rounds": 22,
    "clip": 4.0,
    "credit": 0.3,
    "patience": 4,
    "held": 0.0,
}
ROUNDS = 22
NUMBER_BYTES = 8
MOST_SEARCHED = 150_000


@dataclass(frozen=True)
class Plan:
    rounds: int
    planted: int
    life: int
    leaves: int
    columns: int
    cells: int
    searched: float
    cell_noise: float
    leaf_noise: float

    @staticmethod
    def of(schema: Schema, target: int, rounds: int | None) -> "Plan":
        labels = max(schema.targets[target].labelled, 1)
        return Plan(
            min(rounds or ROUNDS, 4 + labels // 40),
            K["per"],
            K["life"],
            K["leaves"],
            K["columns"],
            K["cells"],
            min(MOST_SEARCHED / labels, 1),
            K["sn"],
            K["ln"],
        )

    def first_growing(self, round: int) -> int:
        return min(self.planted * max(round - 1, 0), self.trees(round))

    def trees(self, round: int) -> int:
        return self.planted * (max(min(round, self.rounds - 3), 0) + self.life - 1)


def forecast(schema: Schema, target: int, rounds: int | None = None) -> Cost:
    plan, outputs = Plan.of(schema, target, rounds), kind_of(schema).guarded(schema.targets[target]).outputs
    trees = plan.planted * plan.life
    size = 8 * trees * (plan.columns * plan.cells * (1 + outputs) + plan.leaves * plan.life * outputs)
    return Cost(plan.rounds, plan.rounds * size, size)
