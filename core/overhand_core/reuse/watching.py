"""Running attempts before a witness, in any process that runs a job's code."""

import os

from overhand_core.task.assignment import Assignment
from overhand_core.task.attempt import Attempt

from .keeper import Basis
from .witness import Witness


def prepare(witness: Witness, assignment: Assignment) -> None:
    """A worker's copies of the side files are in the job's folder, as its scratch folder is."""
    config = assignment.config
    witness.expect(config.paths, [os.path.dirname(assignment.scratch), *config.folders])
    witness.expect_packages(assignment.sites)


def basis_of(witness: Witness, attempt: Attempt) -> Basis:
    return Basis(witness.seen(), attempt.relied_on)
