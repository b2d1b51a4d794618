"""How the locator does on fabrics as they really are, one condition at a time and mixed.

    python -m benchmarks.locate_conditions [--trials 20] [--seed 0] [--verbose] [WORD...]

Each trial draws its own fabric, noise, kind of hash and kind of load. Words choose the conditions.
"""

from __future__ import annotations

import argparse
import re
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from statistics import median

from benchmarks.locate_simulator import Flap, Load, Simulator
from benchmarks.locate_trials import World, three_tiers
from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.locator import Locator
from fabricheck.model.criteria import Criteria
from tests.fabric.fabrics import fat_tree

# Hosts, rails, hosts on a leaf, spines, and cables to each.
FULL = [(64, 4, 16, 8, 2), (32, 4, 8, 4, 2), (48, 2, 12, 12, 1), (24, 4, 6, 6, 1), (40, 2, 8, 8, 1)]
THIN = [(64, 4, 16, 4, 1), (48, 2, 12, 3, 2), (64, 2, 8, 4, 1), "three tiers"]
PAIRS = [(2, 1, 4, 1, 1), (2, 2, 4, 2, 1), (2, 4, 4, 2, 2), (2, 8, 4, 2, 2)]
SMALL = [(3, 1, 4, 1, 1), (4, 4, 4, 2, 2), (6, 2, 8, 2, 2), (8, 8, 8, 4, 2), (8, 2, 4, 2, 2)]
ANY = ("routes", "topology", "hosts")
SEEN = ("routes", "topology")


@dataclass(frozen=True)
class Condition:
    faults: tuple = ()  # words for `Trial.add`
    knowledge: tuple = ANY
    shapes: tuple = tuple(FULL)
    routing: tuple = ("tables",)
    load: tuple = ()
    numa: bool = False
    planes: bool = False
    shuffled: bool = False
    by_round: float = 0.3  # the share of the flaps that last for whole rounds
    says: str = ""  # a finding that it must raise


ADAPTIVE = Condition(knowledge=("routes",), routing=("sprayed",))
HASHED = Condition(knowledge=SEEN, routing=("each probe",))
BUSY = Condition(load=("steady", "changing"))
THINNED = Condition(knowledge=("hosts",), shapes=tuple(THIN), shuffled=True, routing=("tables", "each probe"))
ENDS = ("adapter", "adapter", "host")
CONDITIONS = {
    "quiet, healthy": Condition(),
    "quiet, bad ends": Condition(ENDS),
    "quiet, bad cable and switch": Condition(("cable", "switch"), ("routes",)),
    "quiet, bad cable, no routes": Condition(("cable",), ("topology",), routing=("tables", "each pair")),
    "flapping adapter, 30%": Condition(("adapter 0.3",)),
    "flapping adapter, 60%": Condition(("adapter 0.6",)),
    "flapping adapter, whole rounds": Condition(("adapter 0.3",), by_round=1),
    "flapping host": Condition(("host 0.3",)),
    "flapping cable, 30%": Condition(("cable 0.3",), ("routes",)),
    "flapping cable, 60%": Condition(("cable 0.6",), ("routes",)),
    "flapping cable, whole rounds": Condition(("cable 0.3",), ("routes",), by_round=1),
    "adaptive, healthy": replace(ADAPTIVE, routing=("sprayed", "least loaded"), says="locate.routes-ignored"),
    "adaptive, lossy uplink": replace(ADAPTIVE, faults=("lossy uplink",)),
    "adaptive, lossy uplink, counters": replace(ADAPTIVE, faults=("lossy uplink", "counters")),
    "adaptive, half-rate uplink": replace(ADAPTIVE, faults=("half uplink",)),
    "adaptive, half-rate uplink, counters": replace(ADAPTIVE, faults=("half uplink", "counters")),
    "adaptive, bad ends": replace(ADAPTIVE, faults=ENDS, routing=("sprayed", "least loaded")),
    "adaptive, busy, healthy": replace(ADAPTIVE, knowledge=SEEN, load=BUSY.load),
    "busy, healthy": replace(BUSY, knowledge=SEEN, says="locate.busy"),
    "busy, healthy, no topology": replace(BUSY, knowledge=("hosts",)),
    "busy, bad ends": replace(BUSY, faults=ENDS),
    "slower rails, healthy": Condition(numa=True, says="locate.slower-rails"),
    "slower rails, bad ends": Condition(ENDS, numa=True),
    "crowded, healthy": THINNED,
    "crowded, bad ends": replace(THINNED, faults=ENDS),
    "hashed, healthy": replace(HASHED, routing=("each probe", "each pair")),
    "hashed, uplink at 10%": replace(HASHED, faults=("tenth uplink",)),
    "hashed, bad ends": replace(HASHED, faults=ENDS, knowledge=ANY),
    "separate rails, healthy": Condition(planes=True, says="locate.separate-rails"),
    "separate rails, swapped": Condition(("swap",), planes=True),
    "whole leaves of bad hosts": Condition(("unit",), SEEN),
    "two hosts": Condition(("any end",), shapes=tuple(PAIRS)),
    "small, healthy": Condition(shapes=tuple(SMALL)),
    "small, bad end": Condition(("any end",), shapes=tuple(SMALL[1:])),
    "mixed, healthy": None,
    "mixed, bad ends": None,
    "mixed, flapping adapter": None,
    "mixed, bad cable": None,
}
MIXED_FAULTS = {
    "healthy": (),
    "bad ends": ENDS,
    "flapping adapter": ("adapter 0.45",),
    "bad cable": ("cable",),
}


def mixed(rng, faults):
    """Each condition is there about every other time."""
    return Condition(
        faults,
        SEEN if "cable" in faults else ANY,
        tuple(FULL + THIN),
        ("tables", "tables", "sprayed", "least loaded", "each probe", "each pair"),
        rng.choice([(), BUSY.load]),
        *(rng.random() < 0.4 for _ in range(3)),
    )


@cache
def world_of(shape, shuffled, swapped):
    if shape == "three tiers":
        text = three_tiers(64, 2, 4, 4)
    else:
        plant = fat_tree(*shape)
        if swapped:
            plant.swap("gpu0007/mlx5_0", "gpu0007/mlx5_1")
        text = plant.text()
    if shuffled:
        names = sorted(set(re.findall(r"gpu\d{4}", text)))
        renamed = dict(zip(names, Random(0).sample(names, len(names)), strict=True))
        text = re.sub(r"gpu\d{4}", lambda name: renamed[name[0]], text)
    return World(text)


class Trial:
    def __init__(self, condition, rng):
        self.rng, self.condition = rng, condition
        self.shape, self.knowledge = rng.choice(condition.shapes), rng.choice(condition.knowledge)
        self.world = world_of(self.shape, condition.shuffled, "swap" in condition.faults)
        self.plant = plant = self.world.plant
        self.truth, self.counters = [], False
        self.simulator = Simulator(
            plant,
            {},
            rng,
            noise=rng.choice([0.01, 0.02, 0.03, 0.04]),
            one_offs=rng.choice([0, 0.005, 0.01, 0.02]),
            routing=rng.choice(condition.routing),
            separate_rails=condition.planes,
        )
        if condition.load:
            least = rng.choice([0.2, 0.3, 0.5])
            left = least, rng.choice([least, 0.7])
            self.simulator.load = Load(
                1 / 3, left, rng.choice(condition.load) == "changing", rng.random() < 0.5
            )
        if condition.numa:
            rails = sorted({adapter.device for adapter in plant.adapters.values()})
            self.simulator.rail_speeds = dict.fromkeys(rails[len(rails) // 2 :], 0.85)
        if self.simulator.routing == "sprayed":
            self.simulator.in_equal_parts = rng.random() < 0.3
        for words in condition.faults:
            self.add(*words.split())

    def add(self, word, detail=""):
        rng, plant, simulator = self.rng, self.plant, self.simulator
        left = rng.choice([0.0, 0.7, rng.uniform(0.05, 0.7), 0.5])
        if word == "counters":
            self.counters = True
        elif word == "swap":
            self.truth += [("adapter", f"gpu0007/mlx5_{rail}") for rail in (0, 1)]
        elif word == "unit":
            leaf = rng.choice(list(plant.adapters.values())).switch
            self.truth += [("host", one.host) for one in plant.adapters.values() if one.switch == leaf]
            simulator.faults.update(dict.fromkeys(self.truth, left))
        elif detail == "uplink":
            self.truth.append(part := rng.choice(plant.parts["cable"]))
            simulator.faults[part] = {"lossy": rng.uniform(0.1, 0.7), "half": 0.5, "tenth": 0.1}[word]
            simulator.lossy = word == "lossy"
        else:
            part = rng.choice(plant.parts[rng.choice(["host", "adapter"]) if word == "any" else word])
            if any(self.host_of(part) == self.host_of(other) is not None for other in self.truth):
                return
            self.truth.append(part)
            if word != "any" and detail:
                simulator.flaps[part] = Flap(
                    min(left, 0.6), float(detail), rng.random() < self.condition.by_round
                )
            else:
                simulator.faults[part] = left

    @staticmethod
    def host_of(part):
        return part[1].partition("/")[0] if part[0] in ("host", "adapter") else None

    def run(self):
        locator = Locator(self.world.atlas(self.knowledge))
        locator.run(self.simulator)
        network = locator.atlas.network
        cables = network.cable_links[::2] if self.counters else ()
        noisy = [one for one in cables if self.plant.identify(network.describe(one)) in self.truth]
        return locator.evidence(dict.fromkeys(noisy, "its port counts SymbolErrorCounter 812"))

    def outcomes(self, found):
        plant, findings = self.plant, list(judge_located(found, Criteria()))
        culprits, suspects = (set(map(plant.identify, parts)) for parts in (found.culprits, found.suspects))
        uncovered = {plant.identify(part) for gap in found.gaps for part in gap.parts}
        # A host stands for its adapters if it has no others that are sound.
        adapters = {host: {("adapter", one.name) for one in own} for host, own in plant.fabric.hosts.items()}
        truth = {*self.truth, *(("host", host) for host, own in adapters.items() if own <= {*self.truth})}
        truth |= {one for part in self.truth if part[0] == "host" for one in adapters[part[1]]}
        outcomes = ["healthy part blamed"] if culprits - truth else []
        if not self.truth and any(finding.level in ("fail", "unknown") for finding in findings):
            outcomes.append("false alarm")
        if self.condition.says and [one.id for one in findings].count(self.condition.says) != 1:
            outcomes.append("no warning")
        if not self.truth and not self.condition.load and found.traffic:
            outcomes.append("called busy")
        bad_hosts = set(map(self.host_of, self.truth))
        only_ends = len(found.hosts) > 3 and all(map(self.host_of, self.truth))
        if only_ends and {*found.hosts} - {*found.safe_hosts} - bad_hosts:
            outcomes.append("healthy host set aside")
        for part in self.truth:
            host = self.host_of(part)
            if part in culprits or (host and ("host", host) in culprits & truth):
                outcomes.append("named")
            elif part in suspects or ("host", host) in suspects:
                outcomes.append("suspected")
            elif (host and host not in found.safe_hosts) or (not host and part in uncovered):
                outcomes.append("not cleared")
            else:
                outcomes.append("called sound")
        return outcomes


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    rounds: list = field(default_factory=list)

    def show(self, name):
        said = ", ".join(f"{number} {outcome}" for outcome, number in sorted(self.outcomes.items()))
        print(
            f"{name:<38}{len(self.rounds):>6}{median(self.rounds):>7g}{max(self.rounds):>5}  {said}",
            flush=True,
        )


def trial_of(name, seed):
    rng = Random(f"{name} {seed}")
    return Trial(CONDITIONS[name] or mixed(rng, MIXED_FAULTS[name.removeprefix("mixed, ")]), rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="describe each trial that fell short")
    arguments = parser.parse_args()
    print(f"{'':<38}trials rounds most  outcomes")
    total = Tally()
    for name in CONDITIONS:
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        tally = Tally()
        for seed in range(arguments.seed * 1000, arguments.seed * 1000 + arguments.trials):
            trial = trial_of(name, seed)
            outcomes = trial.outcomes(found := trial.run())
            for one in (tally, total):
                one.outcomes.update(outcomes)
                one.rounds.append(found.rounds)
            if arguments.verbose and set(outcomes) - {"named", "suspected"}:
                print(
                    f"    seed {seed}: {trial.shape} {trial.knowledge} {trial.simulator.routing} {outcomes}"
                )
        tally.show(name)
    total.show("all")
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
