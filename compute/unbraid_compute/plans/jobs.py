"""The steps that follow a preparation, for each plan of reruns."""

from typing import Any

from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.solver import Seed
from unbraid_compute.methods.spec import Spec
from unbraid_compute.plans.ensemble import EnsembleJob
from unbraid_compute.plans.settings import Reruns
from unbraid_compute.plans.single import SingleJob
from unbraid_compute.plans.subject_ensemble import SubjectEnsembleJob


def create_job(
    spec: Spec, reruns: Reruns | None, inputs: Inputs, prepared: Any, seed: Seed
) -> SingleJob | EnsembleJob:
    if reruns is None:
        return SingleJob(spec.solver(), inputs, prepared, seed)
    job_type = SubjectEnsembleJob if reruns.varies_subjects else EnsembleJob
    return job_type(spec.solver(), inputs, prepared, seed, reruns)
