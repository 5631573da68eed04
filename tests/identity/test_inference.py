"""Belief propagation against exact enumeration."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.inference import FactorGraph, infer_roles

DESIGNS = RoleConfig().designs


def create_factor_graph(person_lists, seed):
    rng, persons = np.random.default_rng(seed), np.concatenate(person_lists)
    recordings = np.repeat(np.arange(len(person_lists)), [len(members) for members in person_lists])
    logits = rng.normal(0, 1.5, (len(persons), 1)) * [1, -1, 0]
    cooccurrence_llrs, person_llrs = rng.normal(size=(2, persons.max() + 1))
    return FactorGraph(
        recordings,
        persons,
        rng.choice([1, 1, 0.8], len(persons)),
        np.ones(len(persons)),
        np.exp(logits),
        np.array([0.9, 0.05, 0.05]),
        cooccurrence_llrs,
        person_llrs,
        repeated_pair_count=0,
    )


def enumerate_posterior(graph):
    marginals, total = 0, 0
    types = product((1, -1), repeat=len(graph.person_llrs))
    for signs, design, timing_index in product(map(np.array, types), DESIGNS, range(len(graph.timing_priors))):
        prior = expit(signs * design.hub_sign * graph.cooccurrence_llrs) * expit(signs * graph.person_llrs)
        doctor = 0.5 + signs[graph.slot_persons] * (0.5 - design.role_change_rate) * graph.link_probabilities
        weights = graph.likelihoods[:, timing_index] * doctor / (1 - doctor)
        sums = np.bincount(graph.slot_recordings, weights)
        joint = design.prior * graph.timing_priors[timing_index] * prior.prod() * (1 - doctor).prod() * sums.prod()
        marginals, total = marginals + joint * weights / sums[graph.slot_recordings], total + joint
    return marginals / total


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("person_lists", "tolerance"),
    [
        ([(0, 1), (0, 2), (2, 3, 4), (5, 6)], 0.005),  # a forest
        ([(0, 1), (1, 2), (2, 0), (0, 3), (0, 3)], 0.005),  # every cycle passes through the clamped person
        ([(0, 3), (0, 4), (0, 5), (1, 3), (1, 4), (1, 5), (2, 3), (2, 4), (2, 5)], 0.05),
        ([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3), (3, 4), (4, 1)], 0.05),
    ],
)
def test_marginals_match_enumeration(person_lists, tolerance, seed):
    graph = create_factor_graph(person_lists, seed)
    assert infer_roles(graph, DESIGNS).doctor_probabilities == pytest.approx(enumerate_posterior(graph), abs=tolerance)
