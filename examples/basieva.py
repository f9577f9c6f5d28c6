"""Basieva et al. (2017): reproduce the paper's projector, then match what it leaves unmatched."""

import numpy as np

import qcog
from qcog.published import basieva

print("Eqs. 8 to 10: Chad goes from a prior of zero to 65%.")
belief = qcog.belief([0, 50, 20, 20, 10])
discarded = qcog.event([[3 * np.sqrt(2), 3 * np.sqrt(2), 2 * np.sqrt(3), 4, 0]])
motive = qcog.event([0, 1, 2, 3], dimension=5) - discarded
print(f"  P(data) = {qcog.probability('P(data)', belief, {'data': motive}):.9f}")
print("  posterior =", qcog.condition(belief, motive).diag().real.round(9))

for experiment_number in (1, 2):
    means = basieva.experiment(experiment_number)
    update = {"prior": means.prior, "posterior": means.posterior, "hypotheses": means.hypotheses}
    suspect_index = means.hypotheses.index(means.suspect)

    print(
        f"\nExperiment {experiment_number}. "
        "The paper's projector, once normalised, misses two ratings."
    )
    paper_projector = qcog.find_projector(**update)
    print(f"  P(I) = {paper_projector.evidence:.3f}, reported {means.evidence}")
    reverse_conditional = paper_projector.matrix[suspect_index, suspect_index].real
    print(f"  P(I | {means.suspect}) = {reverse_conditional:.3f}, reported {means.reverse}")

    print("One of rank 2 meets them all.")
    family = [name for name in means.hypotheses[:6] if name != means.suspect]
    projector = qcog.find_projector(
        **update,
        evidence=means.evidence,
        reverse={means.suspect: means.reverse},
        shafer={means.suspect: [*family, "others"]},
    )
    print(projector)
    print(f"  Its largest error is below 1e-12: {projector.error < 1e-12}.")

print("\nTables 4 and 5: by Shafer's groups, Chad can claim only his own group's 10%.")
groups = dict(zip(["family", "staff", "burglar"], basieva.table(4)["belief"], strict=True))
prior, suspect = {"Chad": 0, **groups}, {"Chad": ["family"]}
print("  Shafer:  ", qcog.shafer_update(prior, suspect))
print("  Dempster:", qcog.dempster_update(prior, suspect, support=0.8).round(3))

print("\nIndividual differences, which the paper leaves open, as far as Table 1 bounds them.")
print(qcog.fit_population(basieva.table(1)))
